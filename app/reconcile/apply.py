"""Changing the mirror, and in the same transaction everything that this means for the holds."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Mutex, acquire, among
from app.db.tables import IS_LIVE, reservations
from app.inventory.change import MirrorChange
from app.inventory.locations import Touched, new_version
from app.inventory.twins import follow_twins
from app.policy.following import follow_panel
from app.reconcile.steps import STEPS, Reconciliation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.writer import Transaction, Writer

_hold = reservations.c


@asynccontextmanager
async def mirror_transaction(writer: Writer) -> AsyncIterator[Transaction]:
    """Open a transaction that may change the mirror. Only one is open at a time.

    It locks no location until `apply_change`, so comparing a read with the mirror delays no sale.
    """
    async with writer.transaction() as transaction:
        await acquire(transaction.connection, Mutex.MIRROR)
        yield transaction


async def apply_change(
    transaction: Transaction, change: MirrorChange, *, new_policy: bool = False
) -> None:
    """Write a change to the mirror, and apply all that follows from it to the reservations."""
    if not change and not new_policy:
        return
    connection = transaction.connection
    location_ids = await transaction.lock(locations_to_lock(change))
    new_policy |= await follow_panel(connection, change)
    await change.write(connection)
    twin_ids = await follow_twins(connection, change)
    if new_policy:
        for location_id in location_ids:
            await new_version(connection, location_id, Touched(everything=True))

    # Again, for any locations that the change has made.
    work = await transaction.begin_work(await transaction.lock(locations_to_lock(change)))
    read = Reconciliation(
        change,
        None if new_policy or change.locations else change.node_ids | twin_ids,
        await _awaited_keys(connection, change),
        await _nameless_arrivals(connection, work, change),
    )
    needs = Needs(
        reservation_ids=set(read.nameless.values()),
        external_keys=read.awaited_keys,
        server_ids={edit.before.id for edit in change.servers if edit.before} | set(read.nameless),
    )
    await work.prefetched.fetch(connection, needs)
    for step in STEPS:
        step(work, read)


def locations_to_lock(change: MirrorChange) -> Collection[str] | None:
    """Choose the locations that a change needs locked, where None means all.

    It is all, because a hold in any of them may be getting a new server's external id at this
    moment. Each side would miss the other's uncommitted row, and the sale would count twice.
    """
    return None


async def _awaited_keys(connection: AsyncConnection, change: MirrorChange) -> set[str]:
    """The external ids that a reservation waits for, and whose server may have changed."""
    keys = {edit.after.external_key for edit in change.servers if edit.after} - {None}
    is_open = or_(IS_LIVE, _hold.shortfall.is_not(None))
    # A mismatch can also end when its server's node is read, or changes location.
    affected = among(_hold.external_key, keys) | _hold.mismatched_server_id.is_not(None)
    return set(await connection.scalars(select(_hold.external_key).where(affected, is_open)))


async def _nameless_arrivals(
    connection: AsyncConnection, work: UnitOfWork, change: MirrorChange
) -> dict[int, str]:
    """An order through the gateway may have no external id. Its server is known by its port."""
    arrivals = [edit.arrived for edit in change.servers if edit.arrived]
    if not arrivals:
        return {}
    forwarded = list(await connection.scalars(select(_hold.id).where(_hold.settle_at.is_not(None))))
    waiting = {
        (hold.node_id, hold.allocations[0].id): hold.id
        for view in work.views.values()
        for hold in filter(None, map(view.holds.get, forwarded))
        if hold.is_live and hold.allocations and not hold.external_id
    }
    return {
        server.id: waiting.pop(port)
        for server in arrivals
        if (port := (server.node_id, server.allocation_id or 0)) in waiting
    }
