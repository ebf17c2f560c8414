"""Counting a server that is being transferred on both of its nodes.

Until a transfer ends, the panel lists the server on its old node alone. So it has a claim on the
new one, for as long as the mirror shows it moving there.
"""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import servers
from app.inventory.change import MirrorChange
from app.inventory.rows import Server
from app.reconcile.reconciliation import Reconciliation
from app.reservations.claims import Claim, transfer_owner
from app.reservations.transfers import transfer_claim
from app.reservations.unit_of_work import UnitOfWork


async def transfers_affected(connection: AsyncConnection, change: MirrorChange) -> set[int]:
    """The ids of the servers whose transfer a change that has been written bears on."""
    found = {row.id for edit in change.servers for row in edit.states if row.moving_to}
    if node_ids := [row.id for edit in change.nodes if (row := edit.arrived or edit.departed)]:
        bound_there = select(servers.c.id).where(among(servers.c.moving_to, node_ids))
        found.update(await connection.scalars(bound_there))
    return found


def follow_transfers(work: UnitOfWork, read: Reconciliation) -> None:
    for server_id in sorted(read.moving_server_ids):
        found, owner = work.prefetched.server(server_id), transfer_owner(server_id)
        claim = _claim_for(work, found.server) if found else None
        if claim is None and owner in work.prefetched.claims:
            work.drop_claim(owner)
        elif claim and claim != work.prefetched.claims.get(owner):
            work.put_claim(claim)


def _claim_for(work: UnitOfWork, server: Server) -> Claim | None:
    target = server.moving_to
    if target is None or target == server.node_id:
        return None
    view = next((view for view in work.views.values() if view.node(target)), None)
    return transfer_claim(work, server, view, target) if view else None
