"""Commands that queue for the same locations share one transaction, and so one commit."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from asyncpg import UniqueViolationError
from sqlalchemy.exc import IntegrityError

from app.db.shared_reads import settle
from app.errors import Busy, Refusal, TryLater
from app.reservations.books import Books
from app.reservations.facts import Needs, NeedsLocation
from app.reservations.ledger import Ledger

LARGEST_BATCH = 200
LONGEST_WAIT = 5.0  # seconds in the queue

Result = TypeVar("Result", covariant=True)


class Command(Protocol[Result]):
    def declare(self, needs: Needs) -> None:
        """Say what `apply` will look up."""

    def apply(self, ledger: Ledger) -> Result:
        """Decide, without I/O. What was saved before a `Refusal` is still committed."""


@dataclass(slots=True)
class _Ticket:
    command: Command[Any]
    answer: asyncio.Future[Any]
    retries_left: int = 2
    queued_at: float = field(default_factory=time.monotonic)


class Desk:
    def __init__(self, books: Books) -> None:
        self._books = books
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
        async with self._books.transaction() as transaction:
            locked = await transaction.lock(locations)
            # Latecomers join before the clock is read, so none is judged at a time before it came.
            while queue and len(batch) < LARGEST_BATCH:
                batch.append(queue.popleft())
            ledger = await transaction.open_ledger(locked)
            for ticket in batch:
                ticket.command.declare(needs)
            await ledger.facts.fetch(transaction.connection, needs)
            for ticket in batch:
                try:
                    outcomes.append(ticket.command.apply(ledger))
                except (Refusal, NeedsLocation) as refusal:
                    outcomes.append(refusal)
        return outcomes
