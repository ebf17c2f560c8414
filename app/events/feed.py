"""Recording events, and reading them back as a feed that misses none.

An event's id is drawn before its transaction commits, so ids do not become visible in order, and
a reader that followed them would skip the slow ones. The feed therefore follows a `position` that
is given afterwards, to committed events only, by one numberer at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    func,
    literal,
    literal_column,
    select,
    tuple_,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import Inserts
from app.db.engine import Database, Mutex, acquire
from app.db.tables import events

BATCH_SIZE = 5000
_PAST_EVERY_POSITION = 2**63 - 1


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
_CLIENT = literal_column("(data ->> 'client')", Text)  # spelt as in its index
LAST_POSITION = select(func.coalesce(func.max(events.c.position), 0))


@dataclass(frozen=True, slots=True)
class FeedPage:
    events: list[Event]
    position: int  # where the next page starts


async def record(connection: AsyncConnection, new: Sequence[Event]) -> None:
    """Store events in the caller's transaction, so that they commit with what they describe."""
    inserts = Inserts()
    inserts.add(events, (event.to_row() for event in new))
    await inserts.write(connection)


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
        client: str | None = None,
        actor: str | None = None,
        only_reservations: bool = False,
    ) -> FeedPage:
        await self.number_new_events()
        column = events.c
        query = select(*EVENT_COLUMNS).where(column.position > after)
        wanted = (
            (column.reservation_id, reservation_id),
            (_CLIENT, client),
            (column.actor, actor),
            (column.type, event_type),
        )
        if given := [(key, value) for key, value in wanted if value is not None]:
            # The index of the first is followed, since it is the most selective.
            query = _following(*given[0], after).where(*(key == value for key, value in given[1:]))
        if only_reservations:
            query = query.where(column.type.startswith("reservation."))
        query = query.order_by(column.position).limit(limit)
        async with self._database.autocommit() as connection:
            found = [Event(*row) for row in await connection.execute(query)]
        return FeedPage(found, found[-1].position if found else after)

    async def latest(
        self, *, before: int | None, limit: int, actor: str | None, event_type: str | None
    ) -> list[Event]:
        """Read the feed backwards, as people read an audit trail."""
        await self.number_new_events()
        column, before = events.c, before or _PAST_EVERY_POSITION
        query = select(*EVENT_COLUMNS).where(column.position < before)
        wanted = [(column.actor, actor), (column.type, event_type)]
        if event_type and not event_type.startswith("reservation."):
            wanted.reverse()  # Such a type is rarer than any busy actor, so its index is followed.
        if given := [(key, value) for key, value in wanted if value is not None]:
            query = _preceding(*given[0], before).where(*(key == value for key, value in given[1:]))
        async with self._database.autocommit() as connection:
            rows = await connection.execute(query.order_by(column.position.desc()).limit(limit))
        return [Event(*row) for row in rows]

    async def number_new_events(self) -> None:
        async with self._database.autocommit() as connection:
            more = await connection.scalar(_FIRST_UNNUMBERED) is not None
        while more:
            async with self._database.transaction() as connection:
                await acquire(connection, Mutex.EVENT_FEED)
                more = (await connection.execute(_NUMBER)).rowcount == BATCH_SIZE


def _following(key: ColumnElement[str], value: str, after: int) -> Select[*tuple[Any, ...]]:
    """`key = value AND position > after`, in a form that only the index of both can answer.

    Put plainly, the planner may walk the whole feed in the hope of meeting the value soon.
    """
    position = events.c.position
    further_on = tuple_(key, position) > tuple_(literal(value), literal(after, position.type))
    query = select(*EVENT_COLUMNS).where(position.is_not(None), further_on, key <= value)
    return query.order_by(key)


def _preceding(key: ColumnElement[str], value: str, before: int) -> Select[*tuple[Any, ...]]:
    """Like `_following`, but backwards."""
    position = events.c.position
    earlier = tuple_(key, position) < tuple_(literal(value), literal(before, position.type))
    query = select(*EVENT_COLUMNS).where(position.is_not(None), earlier, key >= value)
    return query.order_by(key.desc())


_unnumbered = select(events.c.id).where(events.c.position.is_(None)).order_by(events.c.id)
_FIRST_UNNUMBERED = _unnumbered.limit(literal_column("1"))
_oldest = _unnumbered.limit(BATCH_SIZE).subquery()
_batch = select(
    _oldest.c.id, func.row_number().over(order_by=_oldest.c.id).label("rank")
).subquery()
_NUMBER = (
    update(events)
    .where(events.c.position.is_(None), events.c.id == _batch.c.id)
    .values(position=LAST_POSITION.correlate(None).scalar_subquery() + _batch.c.rank)
)
