"""Changing the mirror, and in the same transaction everything that this means for the holds.

A change locks the locations of the nodes that it touches, so sales elsewhere go on. A hold that it
affects may turn out to be in another, as when a server appears far from where it was held. The
transaction is then run again with that location too. Only a change to the fleet's structure, such
as a new node or address, locks every location.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Mutex, acquire, among
from app.db.tables import IS_OPEN, reservations
from app.inventory.change import MirrorChange
from app.inventory.locations import Touched, new_version
from app.inventory.twins import follow_twins
from app.policy.panel_changes import follow_panel
from app.reconcile.reconciliation import Reconciliation
from app.reconcile.steps import STEPS, reassess_risks
from app.reconcile.transfers import transfers_affected
from app.reservations.external_id_locks import lock_external_ids
from app.reservations.prefetch import Needs, NeedsLocation
from app.reservations.writer import Command, Transaction, Writer

FEW_KEYS = 10  # are quicker to prefetch than to sift

T = TypeVar("T")

_hold = reservations.c


@asynccontextmanager
async def mirror_transaction(
    writer: Writer, also_lock: Collection[str] | None = None
) -> AsyncIterator[Transaction]:
    """Open a transaction that may change the mirror. Only one is open at a time.

    It locks no location until `apply_change`, so comparing a read with the mirror delays no sale.
    That then locks these besides those that the change touches, where None means all.
    """
    async with writer.transaction() as transaction:
        await acquire(transaction.connection, Mutex.MIRROR)
        transaction.also_lock = also_lock
        yield transaction


async def write_mirror(
    writer: Writer, write: Callable[[Transaction], Awaitable[T]], also_lock: Collection[str] = ()
) -> T:
    """Run `write` in a mirror transaction that locks as few locations as it can."""
    for _ in range(2):
        try:
            async with mirror_transaction(writer, also_lock) as transaction:
                return await write(transaction)
        except NeedsLocation as missing:
            also_lock = {*also_lock, missing.location_id}
    async with mirror_transaction(writer) as transaction:
        return await write(transaction)


async def apply_change(
    transaction: Transaction,
    change: MirrorChange,
    *,
    new_policy: bool = False,
    then: Command[Any] | None = None,
) -> None:
    """Write a change to the mirror, apply all that follows from it, and then run a command."""
    if not (change or new_policy or then):
        return
    connection = transaction.connection
    homes = await change.homes(connection)
    wanted = None if new_policy else _locations_to_lock(change, homes, transaction.also_lock)
    locked = await transaction.lock(wanted)
    keys = change.external_keys
    await lock_external_ids(connection, keys, shared=False)
    new_policy |= await follow_panel(connection, change)
    await change.write(connection, homes)
    twin_ids = await follow_twins(connection, change)
    if new_policy:
        for location_id in locked:
            await new_version(connection, location_id, Touched(everything=True))
    if change.locations:  # It may have made some.
        locked = await transaction.lock(None)

    work = await transaction.begin_work(locked)
    work.prefetched.locked_keys = keys
    read = Reconciliation(
        change,
        None if new_policy or change.locations else change.node_ids | twin_ids,
        keys if len(keys) <= FEW_KEYS and wanted else await _awaited(connection, keys, wanted),
        await transfers_affected(connection, change),
    )
    needs = Needs(
        external_keys={*read.awaited_keys},
        server_ids={edit.before.id for edit in change.servers if edit.before}
        | read.moving_server_ids,
        claims=True,
        claim_node_ids=change.node_ids,
    )
    if then:
        then.declare(needs)
    await work.prefetched.fetch(connection, needs)
    await work.prefetched.fetch_servers(connection, read.server_ids_to_follow(work))
    await read.move_plans.fetch_claiming(connection, work)
    for step in STEPS:
        step(work, read)
    await read.move_plans.write(connection, work.now)
    if then:
        then.apply(work)
    # Last, since a call's ports look taken twice from when its server arrives until it has ended.
    reassess_risks(work, read)


def _locations_to_lock(
    change: MirrorChange, homes: dict[str, set[int]], also: Collection[str] | None
) -> set[str] | None:
    """Choose the locations that a change needs locked, where None means all."""
    return None if also is None or change.is_structural else {*homes, *also}


async def _awaited(
    connection: AsyncConnection, keys: set[str], locked: Collection[str] | None
) -> set[str]:
    """Those of the external ids that a reservation waits for."""
    affected = among(_hold.external_key, keys)
    if locked is None:  # A mismatch can also end when its server's node changes location.
        affected |= _hold.mismatched_server_id.is_not(None)
    is_open = or_(IS_OPEN, _hold.shortfall.is_not(None))
    return set(await connection.scalars(select(_hold.external_key).where(affected, is_open)))
