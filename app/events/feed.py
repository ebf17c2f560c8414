"""Recording events, and reading them back as a feed that misses none.

An event's id is drawn before its transaction commits, so ids do not become visible in order, and
a reader that followed them would skip the slow ones. The feed therefore follows a `position` that
is given afterwards, to committed events only, by one numberer at a time.

A restore or a failover can lose the newest events, and with them any record of how far the
numbering had come. So positions are not counted from 1: each batch starts at the database's clock,
in microseconds. No position is then used twice, and whatever is new lies after every cursor. A
recent cursor whose event is missing shows that its holder has seen events that were lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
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
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import Inserts
from app.db.engine import CLOCK, Database, Mutex, acquire, among
from app.db.paging import cursor_for
from app.db.tables import events
from app.errors import CursorLost

BATCH_SIZE = 5000
SURELY_KEPT = timedelta(days=90)  # An older event may be missing because it was pruned.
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
            if after:
                await _require_not_lost(connection, after)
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
                more = await _number_batch(connection) == BATCH_SIZE


async def _number_batch(connection: AsyncConnection) -> int:
    """Number the oldest events that have no position, and return how many there were.

    `width_bucket` finds an id's rank by binary search. A join would do too, but with statistics
    from a quiet moment the planner makes it a loop within a loop.
    """
    ids = list(await connection.scalars(_unnumbered.limit(BATCH_SIZE)))
    start = await connection.scalar(
        select(func.greatest(LAST_POSITION.scalar_subquery(), _microseconds(CLOCK)))
    )
    rank = func.width_bucket(events.c.id, literal(ids, ARRAY(BigInteger)), type_=BigInteger)
    await connection.execute(
        update(events).where(among(events.c.id, ids)).values(position=rank + start)
    )
    return len(ids)


async def _require_not_lost(connection: AsyncConnection, position: int) -> None:
    nearest = LAST_POSITION.where(events.c.position <= position).scalar_subquery()
    facts = select(nearest, LAST_POSITION.scalar_subquery(), _microseconds(CLOCK - SURELY_KEPT))
    kept, last, prunable = (await connection.execute(facts)).one()
    if kept != position and position > min(last, prunable):
        raise CursorLost(
            "The database has lost the last events that you read, as by a restore or a failover. "
            "Check what you made of them, and go on from this reply's next_cursor.",
            next_cursor=cursor_for("events", kept),
        )


def _microseconds(moment: ColumnElement[Any]) -> ColumnElement[int]:
    return (func.extract("epoch", moment) * 1_000_000).cast(BigInteger)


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
