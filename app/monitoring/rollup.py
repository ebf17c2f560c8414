"""Counting reservations by the hour they were made in, without reading them all.

The finished ones are rolled up in the background, so a sale writes nothing for it. Nothing
finishes, or comes back to life, without an event. The feed therefore tells which hours' counts are
out of date, and a reader counts those hours afresh.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    case,
    delete,
    func,
    literal,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, among
from app.db.tables import (
    IS_FINISHED,
    IS_OPEN,
    Time,
    events,
    feed_cursors,
    hourly_holds,
    reservations,
)
from app.events.feed import LAST_POSITION
from app.placement.sizes import RESOURCES
from app.reservations.model import Status
from app.times import hour_of

READER = "roll-up"
BATCH_SIZE = 50_000
HOUR = timedelta(hours=1)
FINISHED = (Status.FULFILLED, Status.EXPIRED, Status.CANCELLED)

Counts = Counter[str]  # reservations by status, and the sum of their sizes by resource
Query = Select[*tuple[Any, ...]]

_hold = reservations.c
_HOUR_MADE = func.date_trunc("hour", _hold.created_at, "UTC", type_=Time)
_CURSOR = select(feed_cursors.c.position).where(feed_cursors.c.reader == READER)


async def count_by_hour(
    connection: AsyncConnection, since: datetime, now: datetime, location_id: str | None
) -> dict[datetime, Counts]:
    """The reservations made from `since` on, by their status at `now`. Needs a snapshot."""
    seen, last = await connection.scalar(_CURSOR) or 0, await _last_position(connection)
    changed = await _hours_changed(connection, events.c.position.between(seen + 1, last))
    changed |= await _hours_changed(connection, events.c.position.is_(None))
    # The first hour is wanted only in part.
    afresh = {hour_of(since), *(hour for hour in changed if hour > since)}

    hour = hourly_holds.c.hour
    rolled_up = select(hourly_holds).where(hour > since, ~among(hour, afresh))
    counts: dict[datetime, Counts] = defaultdict(Counter)
    for query in (rolled_up, _finished_in(afresh, since), _live(since, now)):
        rows = query.subquery()
        figures = [column.name for column in rows.c if column.name not in ("hour", "location_id")]
        sums = select(rows.c.hour, *(func.sum(rows.c[name]) for name in figures)).group_by("hour")
        if location_id is not None:
            sums = sums.where(rows.c.location_id == location_id)
        for at, *amounts in await connection.execute(sums):
            counts[at].update(dict(zip(figures, map(int, amounts), strict=True)))
    return counts


async def roll_up(database: Database) -> None:
    """Count again the hours that have changed since the last roll-up, and store those counts."""
    async with database.transaction() as connection:
        first = insert(feed_cursors).values(reader=READER, position=0)
        await connection.execute(first.on_conflict_do_nothing())
    while True:
        async with database.transaction() as connection:
            seen = await connection.scalar(_CURSOR.with_for_update(skip_locked=True))
            if seen is None or seen >= (last := await _last_position(connection)):
                return  # Another process is at it, or there is nothing new.
            ahead = select(events.c.position).where(events.c.position > seen).order_by("position")
            reached = min(last, await connection.scalar(ahead.offset(BATCH_SIZE).limit(1)) or last)
            hours = await _hours_changed(connection, events.c.position.between(seen + 1, reached))
            await connection.execute(delete(hourly_holds).where(among(hourly_holds.c.hour, hours)))
            await connection.execute(
                insert(hourly_holds).from_select(list(hourly_holds.c), _finished_in(hours))
            )
            await connection.execute(
                update(feed_cursors).where(feed_cursors.c.reader == READER).values(position=reached)
            )
        if reached == last:
            return


async def _last_position(connection: AsyncConnection) -> int:
    return await connection.scalar(LAST_POSITION) or 0


async def _hours_changed(connection: AsyncConnection, which: ColumnElement[bool]) -> set[datetime]:
    hour = select(_HOUR_MADE).where(_hold.id == events.c.reservation_id).scalar_subquery()
    changes = select(hour).select_from(events).where(which, events.c.type != "reservation.created")
    return set(filter(None, await connection.scalars(changes.distinct())))


def _finished_in(hours: Collection[datetime], since: datetime | None = None) -> Query:
    """Rows like those of `hourly_holds`."""
    each = func.unnest(literal(sorted(hours), ARRAY(Time))).table_valued("hour").render_derived()
    start = each.c.hour if since is None else func.greatest(each.c.hour, since)
    made_in_it = (_hold.created_at >= start) & (_hold.created_at < each.c.hour + HOUR)
    counted = _counted(_hold.status, FINISHED).where(IS_FINISHED, made_in_it).lateral()
    return select(each.c.hour, counted).select_from(each.join(counted, true()))


def _live(since: datetime, now: datetime) -> Query:
    status = case((_hold.expires_at <= now, Status.EXPIRED.value), else_=_hold.status)
    live = _counted(status, (Status.WAITING, Status.PENDING, Status.CONFIRMED, Status.EXPIRED))
    # As an age, which keeps the planner from the index of every reservation's `created_at`.
    made_since = now - _hold.created_at <= now - since
    return live.add_columns(_HOUR_MADE.label("hour")).where(IS_OPEN, made_since).group_by("hour")


def _counted(status: ColumnElement[str], statuses: Collection[Status]) -> Query:
    return select(
        _hold.ordered_location_id.label("location_id"),
        *(func.count().filter(status == each).label(each.value) for each in statuses),
        *(func.sum(_hold[resource]).label(resource) for resource in RESOURCES),
    ).group_by(_hold.ordered_location_id)
