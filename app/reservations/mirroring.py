"""Changing the mirror, and in the same transaction everything that this means for the holds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from operator import attrgetter

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Mutex, acquire, among
from app.db.tables import IS_LIVE, reservations
from app.inventory.change import MirrorChange
from app.inventory.locations import Touched, new_version
from app.inventory.machines import Whereabouts
from app.inventory.rows import Server
from app.inventory.twins import follow_twins
from app.policy.following import follow_panel
from app.reservations.books import Books, Transaction
from app.reservations.facts import Needs
from app.reservations.handover import following, fulfil, fulfil_if_grown, give_back, ip_to_keep
from app.reservations.ledger import SYSTEM, Ledger
from app.reservations.model import Kind, Reservation, Status

_hold = reservations.c


@asynccontextmanager
async def mirror_transaction(books: Books) -> AsyncIterator[Transaction]:
    """The mirror's writers take turns, so each can compare at leisure before it stops any sale."""
    async with books.transaction() as transaction:
        await acquire(transaction.connection, Mutex.MIRROR)
        yield transaction


async def apply_change(
    transaction: Transaction, change: MirrorChange, *, new_policy: bool = False
) -> None:
    if not change and not new_policy:
        return
    connection = transaction.connection
    # Every location, because a hold in any of them may be getting a new server's external id at
    # this moment. Each side would miss the other's uncommitted row, and the sale would count twice.
    location_ids = await transaction.lock(None)
    new_policy |= await follow_panel(connection, change)
    await change.write(connection)
    twin_ids = await follow_twins(connection, change)
    if new_policy:
        for location_id in location_ids:
            await new_version(connection, location_id, Touched(everything=True))

    ledger = await transaction.open_ledger(await transaction.lock(None))  # with any new ones
    _follow_nodes(ledger, change)
    nameless = await _nameless_arrivals(connection, ledger, change)
    needs = Needs(
        external_keys=await _awaited_keys(connection, change),
        server_ids={edit.before.id for edit in change.servers if edit.before} | set(nameless),
    )
    await ledger.facts.fetch(connection, needs)

    # Arrivals first: what they release must be free before a hold that comes back looks for room.
    for key in sorted(needs.external_keys):
        if (hold := ledger.facts.holder_of(key)) and (found := ledger.facts.server_named(key)):
            fulfil(ledger, hold, found, SYSTEM)
    for server_id, hold in nameless.items():
        if found := ledger.facts.server(server_id):
            fulfil(ledger, ledger.views[hold.location_id].holds[hold.id], found, SYSTEM)
    with_holds = {hold.server_id for hold in ledger.facts.reservations.values()}
    for edit in change.servers:
        if edit.before and edit.before.id in with_holds:
            _follow_server(ledger, edit.before)
    node_ids = None if new_policy or change.locations else change.node_ids | twin_ids
    for view in ledger.views.values():
        ledger.reassess(view, node_ids)


async def _awaited_keys(connection: AsyncConnection, change: MirrorChange) -> set[str]:
    """The external ids of changed servers that a live hold has too."""
    keys = {edit.after.external_key for edit in change.servers if edit.after} - {None}
    awaited = select(_hold.external_key).where(IS_LIVE, among(_hold.external_key, keys))
    return set(await connection.scalars(awaited)) if keys else set()


async def _nameless_arrivals(
    connection: AsyncConnection, ledger: Ledger, change: MirrorChange
) -> dict[int, Reservation]:
    """An order through the gateway may have no external id. Its server is known by its port."""
    arrivals = [edit.after for edit in change.servers if edit.after and not edit.before]
    if not arrivals:
        return {}
    forwarded = list(await connection.scalars(select(_hold.id).where(_hold.settle_at.is_not(None))))
    waiting = {
        (hold.node_id, hold.allocations[0].id): hold
        for view in ledger.views.values()
        for hold in filter(None, map(view.holds.get, forwarded))
        if hold.is_live and hold.allocations and not hold.external_id
    }
    return {
        server.id: waiting.pop(seat)
        for server in arrivals
        if (seat := (server.node_id, server.allocation_id or 0)) in waiting
    }


def _follow_nodes(ledger: Ledger, change: MirrorChange) -> None:
    """Holds count by node, so they go where their node goes."""
    homes = {
        edit.after.id: edit.after.location_id
        for edit in change.nodes
        if edit.after and edit.after.location_id != (edit.before and edit.before.location_id)
    }
    if not homes:
        return
    strays = [
        replace(hold, location_id=home)
        for view in ledger.views.values()
        for hold in view.holds.values()
        if (home := homes.get(hold.node_id)) and home != hold.location_id
    ]
    for hold in sorted(strays, key=attrgetter("created_at", "id")):
        ledger.save(hold, None, SYSTEM)


def _follow_server(ledger: Ledger, before: Server) -> None:
    found = ledger.facts.server(before.id)
    for hold in ledger.facts.reservations_of(before.id):
        if hold.kind is Kind.UPGRADE:
            if hold.is_live:
                _follow_with_upgrade(ledger, hold, found)
        elif found is None:
            failed_install = before.status == "installing" and hold.fallback
            if failed_install and not ledger.facts.holder_of(hold.external_key):
                give_back(ledger, hold, before)
            else:
                ledger.save(replace(hold, kept_ip=None, fallback=None), None, SYSTEM)
        elif hold.ports.dedicated_ip:
            _follow_with_dedicated_ip(ledger, hold, found)


def _follow_with_dedicated_ip(ledger: Ledger, hold: Reservation, found: Whereabouts) -> None:
    same_node = found.server.node_id == hold.node_id
    if same_node and (not found.allocation or found.allocation.ip == hold.kept_ip):
        return
    # On its own node, a server whose primary port is now on a shared IP may still use the old one.
    kept_ip = ip_to_keep(ledger, hold, found) or (hold.kept_ip if same_node else None)
    if kept_ip != hold.kept_ip or not same_node:
        moved = replace(
            hold,
            location_id=found.location_id or hold.location_id,
            node_id=found.server.node_id,
            allocations=tuple(filter(None, [found.allocation])),
            kept_ip=kept_ip,
        )
        ledger.save(moved, None, SYSTEM)


def _follow_with_upgrade(ledger: Ledger, upgrade: Reservation, found: Whereabouts | None) -> None:
    if found is None:
        cancelled = replace(upgrade, status=Status.CANCELLED, expires_at=None)
        ledger.save(cancelled, "cancelled", SYSTEM, reason="its server was deleted")
        return
    followed = following(upgrade, found)
    if followed.node_id != upgrade.node_id:
        followed = ledger.save(followed, "moved", SYSTEM, from_node_id=upgrade.node_id)
    elif followed != upgrade:
        followed = ledger.save(followed, None, SYSTEM)
    fulfil_if_grown(ledger, followed)
