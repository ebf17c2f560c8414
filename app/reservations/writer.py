"""The one way to change a reservation: lock, read the clock, catch up, decide, write, commit.

Every change is a command, and commands that need the same locations wait in one queue. A worker
takes the first, asks Postgres for the locations' locks, and then takes everything else that has
queued meanwhile, up to `LARGEST_BATCH`. The whole batch is decided in memory, each command seeing
what the earlier ones did, and is stored by one commit. So the lock and the commit, which are most
of a sale's cost, are shared by more buyers the busier a location gets, while a lone buyer waits
for nobody.

Nobody is answered before that commit. If the batch fails, its commands are run again one by one,
so that one bad command fails alone. A command that turns out to need another location raises
`NeedsLocation`, and is queued again with that one too.

Those in line for room come before any command, and are served again before each commit
(`serve_line.py`).
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from asyncpg import UniqueViolationError
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database
from app.db.shared_reads import settle
from app.errors import Busy, Refusal, TryLater
from app.inventory.locations import lock_locations
from app.reservations.lapsed import locations_with_lapsed_holds
from app.reservations.prefetch import Declaring, Needs, NeedsLocation
from app.reservations.refusal_counts import OtherRefusals
from app.reservations.serve_line import LineUnfinished, serve_lines
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache

LARGEST_BATCH = 200
LONGEST_WAIT = 5.0  # seconds in the queue

Result = TypeVar("Result", covariant=True)


class Command(Declaring, Protocol[Result]):
    def apply(self, work: UnitOfWork) -> Result:
        """Decide, without I/O. What was saved before a `Refusal` is still committed."""


@dataclass(slots=True)
class _Queued:
    command: Command[Any]
    answer: asyncio.Future[Any]
    retries_left: int = 2
    queued_at: float = field(default_factory=time.monotonic)


class Transaction:
    def __init__(
        self, connection: AsyncConnection, views: ViewCache, afterwards: AsyncExitStack
    ) -> None:
        self.connection = connection
        self.work: UnitOfWork | None = None
        self.also_lock: Collection[str] | None = None  # see `reconcile.apply.mirror_transaction`
        self._views, self._afterwards = views, afterwards

    async def lock(self, location_ids: Collection[str] | None) -> list[str]:
        """Lock these locations, or all, and return the ids of those that were locked."""
        locked = await lock_locations(self.connection, location_ids)
        self._afterwards.enter_context(self._views.readers_giving_way())
        return locked

    async def begin_work(self, locked: Collection[str]) -> UnitOfWork:
        """Read the clock and the locked locations, and record the holds that have lapsed."""
        # A later statement than the lock's, or it would give the time before the wait.
        self.work = UnitOfWork(*await self._views.drafts(self.connection, locked))
        return self.work


class Writer:
    def __init__(self, database: Database, views: ViewCache) -> None:
        self._database, self._views = database, views
        self._queues: dict[frozenset[str], deque[_Queued]] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self.refusals = OtherRefusals(database)
        self.observations_turn = asyncio.Lock()  # see `reconcile.gateway_replies.note`
        self.on_commit: Callable[[UnitOfWork], None] = lambda work: None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Open a transaction, whose unit of work is written and committed on leaving the block."""
        async with AsyncExitStack() as afterwards, self._database.transaction() as connection:
            transaction = Transaction(connection, self._views, afterwards)
            yield transaction
            if transaction.work:
                with suppress(NeedsLocation, LineUnfinished):  # The next transaction goes on.
                    await serve_lines(connection, transaction.work)
                await transaction.work.write(connection)
        if transaction.work:
            for view in transaction.work.views.values():
                self._views.publish(view)
            self.on_commit(transaction.work)

    @asynccontextmanager
    async def dry_run(
        self, command: Command[Any], location_ids: Collection[str]
    ) -> AsyncIterator[tuple[AsyncConnection, UnitOfWork]]:
        """Lock and prefetch as for this command, and throw away whatever the block decides."""
        async with AsyncExitStack() as afterwards, self._database.transaction() as connection:
            transaction = Transaction(connection, self._views, afterwards)
            work = await transaction.begin_work(await transaction.lock(location_ids))
            await work.prefetched.fetch(connection, Needs.of([command]))
            yield connection, work

    async def expire(self) -> int:
        """Record the holds that have lapsed, and count those that nothing had recorded yet."""
        count = 0
        for location_id in await locations_with_lapsed_holds(self._database):
            async with self.transaction() as transaction:
                work = await transaction.begin_work(await transaction.lock([location_id]))
                count += work.expired_count
        return count

    async def submit(self, command: Command[Result], location_ids: Collection[str]) -> Result:
        """Run a command. Its result is returned, or its refusal raised, once it has committed."""
        locations = frozenset(location_ids)
        while True:
            try:
                result: Result = await self._enqueue(command, locations)
            except NeedsLocation as missing:
                if missing.location_id in locations:
                    raise
                locations |= {missing.location_id}
            except LineUnfinished:
                continue
            else:
                return result

    def _enqueue(self, command: Command[Any], locations: frozenset[str]) -> asyncio.Future[Any]:
        if locations not in self._queues:
            self._queues[locations] = deque()
            worker = asyncio.create_task(
                self._work_through(locations), context=contextvars.Context()
            )
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)
        queued = _Queued(command, asyncio.get_running_loop().create_future())
        self._queues[locations].append(queued)
        return queued.answer

    async def _work_through(self, locations: frozenset[str]) -> None:
        queue = self._queues[locations]
        try:
            while queue:
                batch = [queue.popleft()]
                if time.monotonic() - batch[0].queued_at > LONGEST_WAIT:
                    settle(batch[0].answer, Busy("The queue is too long. Nothing was done."))
                    continue
                try:
                    await self._run_batch(locations, batch, queue)
                except TryLater as outage:
                    # Everyone behind would wait as long again, for the same lock or database.
                    for queued in (*batch, *queue):
                        settle(queued.answer, outage)
                    queue.clear()
        finally:
            del self._queues[locations]

    async def _run_batch(
        self, locations: frozenset[str], batch: list[_Queued], queue: deque[_Queued] | None = None
    ) -> None:
        try:
            outcomes = await self._transact(locations, batch, queue)
        except TryLater:
            raise
        except Exception as error:
            if len(batch) > 1:  # One command's failure must not be the others'.
                for queued in batch:
                    await self._run_batch(locations, [queued])
            elif isinstance(error, IntegrityError | UniqueViolationError) and batch[0].retries_left:
                # A rival in another location took the same key or id. Now it will be seen.
                batch[0].retries_left -= 1
                await self._run_batch(locations, batch)
            else:
                settle(batch[0].answer, error)
        else:
            for queued, outcome in zip(batch, outcomes, strict=True):
                settle(queued.answer, outcome)

    async def _transact(
        self, locations: frozenset[str], batch: list[_Queued], queue: deque[_Queued] | None
    ) -> list[object]:
        outcomes: list[object] = []
        async with self.transaction() as transaction:
            locked = await transaction.lock(locations)
            # Latecomers join before the clock is read, so none is judged at a time before it came.
            while queue and len(batch) < LARGEST_BATCH:
                batch.append(queue.popleft())
            work = await transaction.begin_work(locked)
            needs = Needs.of(queued.command for queued in batch)
            await work.prefetched.fetch(transaction.connection, needs)
            for queued in batch:
                try:
                    await serve_lines(transaction.connection, work, before=queued.command)
                    outcomes.append(queued.command.apply(work))
                except (Refusal, NeedsLocation, LineUnfinished) as refusal:
                    outcomes.append(refusal)
        return outcomes
