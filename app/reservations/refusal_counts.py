"""Counting the sales that were refused, by hour, cause and size."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, now
from app.db.tables import refusals
from app.errors import NoCapacity, PanelUnavailable, Refusal, TooManyHolds, TryLater
from app.plans.refusals import RefusedPlan
from app.reservations.model import Reservation
from app.times import hour_of

NO_SELLABLE_NODE = "no_sellable_node"  # the cause of a refusal that is stored with none
UNKNOWN_LOCATION = ""  # of a sale that was refused before its location could be looked up


def causes_of(refusal: Refusal) -> list[str]:
    """Return what would have saved a sale that found no room; nothing for another refusal."""
    if isinstance(refusal, NoCapacity) and refusal.causes is not None:
        return refusal.causes
    return list(refusal.members.get("limited_by", ()))  # An upgrade has only one node to blame.


class Refused(NamedTuple):
    location_id: str
    limited_by: tuple[str, ...]  # its causes
    memory: int

    @classmethod
    def of(cls, location_id: str, limited_by: list[str], memory: int) -> "Refused":
        """Sizes are rounded up to a power of two, so that a slider cannot make endless rows."""
        return cls(location_id, tuple(limited_by), memory and 1 << (memory - 1).bit_length())

    @classmethod
    def for_lack_of_room(cls, refusal: NoCapacity, location_id: str, memory: int) -> "Refused":
        """The location and the memory are the sale's, for a refusal that does not give its own."""
        return cls.of(
            refusal.members.get("location_id", location_id),
            causes_of(refusal),
            memory if refusal.memory is None else refusal.memory,
        )

    @property
    def causes(self) -> tuple[str, ...]:
        return self.limited_by or (NO_SELLABLE_NODE,)


def refused_plan(refusal: NoCapacity, items: Sequence[Reservation]) -> list[RefusedPlan]:
    """The plan of the item that was refused, if it has one. Of two alike, the first was placed."""
    refused = refusal.members.get("location_id"), refusal.request
    last = [item for item in items if (item.location_id, item.request) == refused][-1:]
    return [RefusedPlan(it.client, it.plan, it.location_id, it.price) for it in last if it.plan]


class OtherRefusals:
    """Counts the sales that are refused for anything but room: a cap, an outage or overload.

    A sale that finds no room is counted by its own transaction. These may never get one, so they
    are counted in memory. They are written at once if the database is likely to answer, and else
    by a background job once it does.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._writing = database, asyncio.Lock()
        self._unwritten: Counter[Refused] = Counter()
        self.on_refusal: Callable[[Refused], None] = lambda refused: None

    @asynccontextmanager
    async def counting(self, sale: Callable[[], tuple[str, int]]) -> AsyncIterator[None]:
        """Count a refusal that leaves the block. `sale` gives the location's id and the memory."""
        try:
            yield
        except (TooManyHolds, TryLater) as refusal:
            location_id, memory = sale()
            refused = Refused.of(location_id, [refusal.code], memory)
            self._unwritten[refused] += 1
            self.on_refusal(refused)
            if isinstance(refusal, TooManyHolds | PanelUnavailable):
                with suppress(TryLater):
                    await self.write()
            raise

    async def write(self) -> None:
        async with self._writing:  # Whoever is next writes for all who waited with it.
            if counts := self._unwritten.copy():
                async with self._database.transaction() as connection:
                    await count_refusals(connection, counts, await now(connection))
                self._unwritten -= counts


async def count_refusals(
    connection: AsyncConnection, counts: Counter[Refused], at: datetime
) -> None:
    if not counts:
        return
    hour = hour_of(at)
    statement = insert(refusals)
    added = {"count": refusals.c["count"] + statement.excluded["count"]}
    await connection.execute(
        statement.on_conflict_do_update(constraint=refusals.primary_key, set_=added),
        [{**key._asdict(), "hour": hour, "count": count} for key, count in sorted(counts.items())],
    )
