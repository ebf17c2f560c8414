"""Commands that queue for the same locations share one transaction, and so one commit."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sqlalchemy.exc import IntegrityError

from app.errors import Refusal, TryLater
from app.reservations.books import Books
from app.reservations.facts import Needs, NeedsLocation
from app.reservations.ledger import Ledger

LARGEST_BATCH = 100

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

    def settle(self, outcome: object) -> None:
        if self.answer.done():  # its caller was cancelled
            return
        if isinstance(outcome, Exception):
            self.answer.set_exception(outcome)
        else:
            self.answer.set_result(outcome)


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
                batch = [queue.popleft() for _ in range(min(len(queue), LARGEST_BATCH))]
                try:
                    await self._settle(locations, batch)
                except TryLater as trouble:
                    # Everyone behind would wait as long again, for the same lock or database.
                    for ticket in (*batch, *queue):
                        ticket.settle(trouble)
                    queue.clear()
        finally:
            del self._queues[locations]

    async def _settle(self, locations: frozenset[str], batch: Sequence[_Ticket]) -> None:
        try:
            outcomes = await self._transact(locations, [ticket.command for ticket in batch])
        except TryLater:
            raise
        except Exception as error:
            if len(batch) > 1:  # One command's failure must not be the others'.
                for ticket in batch:
                    await self._settle(locations, [ticket])
            elif isinstance(error, IntegrityError) and batch[0].retries_left:
                # A rival in another location took the same key or id. Now it will be seen.
                batch[0].retries_left -= 1
                await self._settle(locations, batch)
            else:
                batch[0].settle(error)
        else:
            for ticket, outcome in zip(batch, outcomes, strict=True):
                ticket.settle(outcome)

    async def _transact(
        self, locations: frozenset[str], commands: Sequence[Command[Any]]
    ) -> list[object]:
        needs = Needs()
        for command in commands:
            command.declare(needs)
        outcomes: list[object] = []
        async with self._books.transaction() as transaction:
            ledger = await transaction.open_ledger(locations)
            await ledger.facts.fetch(transaction.connection, needs)
            for command in commands:
                try:
                    outcomes.append(command.apply(ledger))
                except (Refusal, NeedsLocation) as refusal:
                    outcomes.append(refusal)
        return outcomes
