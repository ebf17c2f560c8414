"""Stored claims to and from their rows. A hold's claim is not stored: its reservation is."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import delete, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.prepared import Prepared, among_given
from app.db.tables import claims
from app.placement.ports import stored_allocations
from app.placement.sizes import Size
from app.reservations.claims import Claim, OpenCall, PresentSize

_column = claims.c
_FIND = Prepared(
    select(claims).where(
        or_(
            among_given(_column.owner, "owners"),
            among_given(_column.external_key, "keys"),
            among_given(_column.server_id, "servers"),
            among_given(_column.node_id, "nodes"),
        )
    )
)
_DELETE = Prepared(delete(claims).where(among_given(_column.owner, "owners")))


async def read_claims(connection: AsyncConnection, *where: Any) -> list[Claim]:
    return [_from_row(row) for row in await connection.execute(select(claims).where(*where))]


async def find_claims(
    connection: AsyncConnection,
    owners: Collection[str] = (),
    external_keys: Collection[str] = (),
    server_ids: Collection[int] = (),
    node_ids: Collection[int] = (),
) -> list[Claim]:
    """Read the claims that match in any one of these ways."""
    rows = await _FIND.fetch(
        connection,
        owners=list(owners),
        keys=list(external_keys),
        servers=list(server_ids),
        nodes=list(node_ids),
    )
    return [_from_row(row) for row in rows]


async def delete_claims(connection: AsyncConnection, owners: Collection[str]) -> None:
    if owners:
        await _DELETE.fetch(connection, owners=list(owners))


def to_row(claim: Claim) -> dict[str, Any]:
    server, call = claim.grows_from, claim.call
    return {
        "owner": claim.owner,
        "subject": claim.subject,
        "location_id": claim.location_id,
        "node_id": claim.node_id,
        "size": claim.size,
        "overhead_memory": claim.overhead_memory,
        "allocations": claim.allocations,
        "dedicated_ip": claim.dedicated_ip,
        "expires_at": claim.expires_at,
        "server_id": claim.server_id,
        "server_size": server and [*server.limits, server.last_memory, server.overhead_memory],
        "credit": claim.credit,
        "closes": claim.closes,
        "creates": call and call.creates,
        "reservation_id": call and call.reservation_id,
        "external_id": call and call.external_id,
        "external_key": call and call.external_key,
        "awaited_until": call and call.awaited_until,
        "settle_at": call and call.settle_at,
    }


def _from_row(row: Any) -> Claim:
    present = row.server_size
    return Claim(
        row.owner,
        row.location_id,
        row.node_id,
        row.size and Size(*row.size),
        stored_allocations(row.allocations),
        row.dedicated_ip,
        row.expires_at,
        present and PresentSize(Size(*present[:3]), *present[3:]),
        row.subject,
        row.server_id,
        row.overhead_memory,
        row.settle_at
        and OpenCall(
            row.creates, row.reservation_id, row.external_id, row.awaited_until, row.settle_at
        ),
        Size(*row.credit or ()),
        row.closes,
    )
