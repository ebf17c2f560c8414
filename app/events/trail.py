"""Recording events, and reading them back as a feed that misses none.

An event's id is drawn before its transaction commits, so ids do not become visible in order, and
a reader that followed them would skip the slow ones. The feed therefore follows a `position` that
is given afterwards, to committed events only, by one numberer at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import exists, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex, acquire
from app.db.tables import events

NUMBERED_AT_ONCE = 5000


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    at: datetime
    actor: str
    reservation_id: str | None
    data: dict[str, Any]
    position: int = 0

    def to_row(self) -> dict[str, Any]:
        fields = ("type", "at", "actor", "reservation_id", "data")
        return {field: getattr(self, field) for field in fields}


EVENT_COLUMNS = [events.c[field] for field in Event.__dataclass_fields__]


@dataclass(frozen=True, slots=True)
class FeedPage:
    events: list[Event]
    position: int  # where the next page starts


async def record(connection: AsyncConnection, new: Sequence[Event]) -> None:
    """Store events in the caller's transaction, so that they commit with what they describe."""
    if rows := [event.to_row() for event in new]:
        await connection.execute(insert(events), rows)


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(
        self,
        *,
        after: int = 0,
        limit: int,
        event_type: str | None = None,
        reservation_id: str | None = None,
    ) -> FeedPage:
        await self.number_new_events()
        column = events.c
        query = (
            select(*EVENT_COLUMNS)
            .where(column.position > after)
            .order_by(column.position)
            .limit(limit)
        )
        if event_type is not None:
            query = query.where(column.type == event_type)
        if reservation_id is not None:
            query = query.where(column.reservation_id == reservation_id)
        async with self._database.autocommit() as connection:
            found = [Event(*row) for row in await connection.execute(query)]
        return FeedPage(found, found[-1].position if found else after)

    async def number_new_events(self) -> None:
        unnumbered = events.c.position.is_(None)
        async with self._database.autocommit() as connection:
            more = await connection.scalar(select(exists().where(unnumbered)))
        oldest = (
            select(events.c.id).where(unnumbered).order_by(events.c.id).limit(NUMBERED_AT_ONCE)
        ).subquery()
        ranked = select(oldest.c.id, func.row_number().over(order_by=oldest.c.id).label("rank"))
        batch = ranked.subquery()
        last = select(func.coalesce(func.max(events.c.position), 0)).correlate(None)
        number = (
            update(events)
            .where(events.c.id == batch.c.id)
            .values(position=last.scalar_subquery() + batch.c.rank)
        )
        while more:
            async with self._database.transaction() as connection:
                await acquire(connection, Mutex.EVENT_FEED)
                more = (await connection.execute(number)).rowcount == NUMBERED_AT_ONCE
