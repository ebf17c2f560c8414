"""The one way to write a reservation: lock, read the clock, catch up, decide, write, commit."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from asyncpg import UniqueViolationError
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database
from app.db.shared_reads import settle
from app.db.tables import IS_LIVE, reservations
from app.errors import Busy, Refusal, TryLater
from app.inventory.locations import lock_locations, read_locations
from app.reservations.prefetch import Needs, NeedsLocation
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache


class Transaction:
    def __init__(self, connection: AsyncConnection, views: ViewCache) -> None:
        self.connection = connection
        self.work: UnitOfWork | None = None
        self._views = views

    async def lock(self, location_ids: Collection[str] | None) -> list[str]:
        """These locations, or all."""
        return await lock_locations(self.connection, location_ids)

    async def begin_work(self, locked: Collection[str]) -> UnitOfWork:
        """Read the clock and the locked locations, and record the holds that have lapsed."""
        # A later statement than the lock's, or it would give the time before the wait.
        locations, freshness = await read_locations(
            self.connection, locked, self._views.max_staleness
        )
        drafts = [await self._views.draft(self.connection, location) for location in locations]
        self.work = UnitOfWork(drafts, freshness)
        return self.work


class Writer:
    def __init__(self, database: Database, views: ViewCache) -> None:
        self._database, self._views = database, views

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Writes the ledger and commits on leaving the block. A failure discards its drafts."""
        async with self._database.transaction() as connection:
            transaction = Transaction(connection, self._views)
            yield transaction
            if transaction.work:
                await transaction.work.write(connection)
        if transaction.work:
            for view in transaction.work.views.values():
                self._views.publish(view)

    async def expire(self) -> int:
        """Record the holds that have lapsed, and count those that nothing had recorded yet."""
        lapsed = reservations.c.expires_at <= select(CLOCK).scalar_subquery()
        async with self._database.snapshot() as connection:
            location_ids = await connection.scalars(
                select(reservations.c.location_id).where(IS_LIVE, lapsed).distinct()
            )
        count = 0
        for location_id in location_ids:
            async with self.transaction() as transaction:
                work = await transaction.begin_work(await transaction.lock([location_id]))
                count += work.expired_count
        return count


LARGEST_BATCH = 200
LONGEST_WAIT = 5.0  # seconds in the queue

Result = TypeVar("Result", covariant=True)


class Command(Protocol[Result]):
    def declare(self, needs: Needs) -> None:
        """Say what `apply` will look up."""

    def apply(self, work: UnitOfWork) -> Result:
        """Decide, without I/O. What was saved before a `Refusal` is still committed."""


@dataclass(slots=True)
class _Ticket:
    command: Command[Any]
    answer: asyncio.Future[Any]
    retries_left: int = 2
    queued_at: float = field(default_factory=time.monotonic)


class Desk:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queues: dict[frozenset[str], deque[_Ticket]] = {}
        self._clerks: set[asyncio.Task[None]] = set()

    async def submit(self, command: Command[Result], location_ids: Collection[str]) -> Result:
        """Returns, or raises the refusal, only once the outcome is committed."""
        locations = frozenset(location_ids)
        while True:
            try:
                result: Result = await self._enqueue(command, locations)
            except NeedsLocation as missing:
                if missing.location_id in locations:
                    raise
                locations |= {missing.location_id}
            else:
                return result

    def _enqueue(self, command: Command[Any], locations: frozenset[str]) -> asyncio.Future[Any]:
        if locations not in self._queues:
            self._queues[locations] = deque()
            clerk = asyncio.create_task(self._serve(locations), context=contextvars.Context())
            self._clerks.add(clerk)
            clerk.add_done_callback(self._clerks.discard)
        ticket = _Ticket(command, asyncio.get_running_loop().create_future())
        self._queues[locations].append(ticket)
        return ticket.answer

    async def _serve(self, locations: frozenset[str]) -> None:
        queue = self._queues[locations]
        try:
            while queue:
                batch = [queue.popleft()]
                if time.monotonic() - batch[0].queued_at > LONGEST_WAIT:
                    settle(batch[0].answer, Busy("The queue is too long. Nothing was done."))
                    continue
                try:
                    await self._settle(locations, batch, queue)
                except TryLater as trouble:
                    # Everyone behind would wait as long again, for the same lock or database.
                    for ticket in (*batch, *queue):
                        settle(ticket.answer, trouble)
                    queue.clear()
        finally:
            del self._queues[locations]

    async def _settle(
        self, locations: frozenset[str], batch: list[_Ticket], queue: deque[_Ticket] | None = None
    ) -> None:
        try:
            outcomes = await self._transact(locations, batch, queue)
        except TryLater:
            raise
        except Exception as error:
            if len(batch) > 1:  # One command's failure must not be the others'.
                for ticket in batch:
                    await self._settle(locations, [ticket])
            elif isinstance(error, IntegrityError | UniqueViolationError) and batch[0].retries_left:
                # A rival in another location took the same key or id. Now it will be seen.
                batch[0].retries_left -= 1
                await self._settle(locations, batch)
            else:
                settle(batch[0].answer, error)
        else:
            for ticket, outcome in zip(batch, outcomes, strict=True):
                settle(ticket.answer, outcome)

    async def _transact(
        self, locations: frozenset[str], batch: list[_Ticket], queue: deque[_Ticket] | None
    ) -> list[object]:
        needs = Needs()
        outcomes: list[object] = []
        async with self._writer.transaction() as transaction:
            locked = await transaction.lock(locations)
            # Latecomers join before the clock is read, so none is judged at a time before it came.
            while queue and len(batch) < LARGEST_BATCH:
                batch.append(queue.popleft())
            work = await transaction.begin_work(locked)
            for ticket in batch:
                ticket.command.declare(needs)
            await work.prefetched.fetch(transaction.connection, needs)
            for ticket in batch:
                try:
                    outcomes.append(ticket.command.apply(work))
                except (Refusal, NeedsLocation) as refusal:
                    outcomes.append(refusal)
        return outcomes
