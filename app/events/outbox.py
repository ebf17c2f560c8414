"""Delivering events at least once.

The outbox is filled from the event feed, so a sale writes nothing for it and never waits on it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress

import structlog
from sqlalchemy import delete, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert

from app.background import to_the_end
from app.db.engine import CLOCK, Database, among
from app.db.tables import events, feed_cursors, outbox
from app.events.feed import EVENT_COLUMNS, LAST_POSITION, Event, Feed

CHECK_SECONDS = 0.5
BATCH_SIZE = 20
PATIENCE = timedelta(days=3)
CLAIM = timedelta(seconds=15)  # after which a delivery that a dead process began is tried again
LONGEST_WAIT_SECONDS = 300
NEW_CHANNEL_BACKLOG = timedelta(minutes=1)

_START_OF_BACKLOG = func.coalesce(
    select(events.c.position)
    .where(events.c.position.is_not(None), events.c.at <= CLOCK - NEW_CHANNEL_BACKLOG)
    .order_by(events.c.position.desc())
    .limit(1)
    .scalar_subquery(),
    0,
)

log = structlog.get_logger()


class Undelivered(Exception):
    """Its message says why, and must not quote the address, which may hold a secret."""


@dataclass(frozen=True, slots=True)
class Channel:
    name: str  # under which its progress is stored
    prefix: str  # of the event types that it takes
    send: Callable[[Event], Awaitable[None]]
    in_order: bool = False  # one at a time, and none before those ahead of it
    label: str = ""  # by which a host knows it; no secret


class OutboxWorker:
    def __init__(self, database: Database, channel: Channel) -> None:
        self._database, self._channel = database, channel
        self._mine = outbox.c.channel == channel.name
        self._failing = False

    async def run_once(self) -> None:
        await to_the_end(self._fill())  # It takes locks.
        while due := await self._claim():
            outcomes = await asyncio.gather(*map(self._deliver, due))
            if not (delivered := [event.position for event in compress(due, outcomes)]):
                return  # A dead receiver gets one batch for each check, and no more.
            async with self._database.transaction() as connection:
                await connection.execute(
                    delete(outbox).where(self._mine, among(outbox.c.position, delivered))
                )

    async def _fill(self) -> None:
        await Feed(self._database).number_new_events()
        name, event = self._channel.name, events.c
        cursor = select(feed_cursors.c.position).where(feed_cursors.c.reader == name)
        async with self._database.autocommit() as connection:
            known = select(cursor.scalar_subquery(), LAST_POSITION.scalar_subquery())
            seen, last = (await connection.execute(known)).one()
        if seen is not None and seen >= last:
            return
        async with self._database.transaction() as connection:
            if seen is None:
                start = insert(feed_cursors).values(reader=name, position=_START_OF_BACKLOG)
                await connection.execute(start.on_conflict_do_nothing())
            seen = await connection.scalar(cursor.with_for_update(skip_locked=True))
            if seen is None or seen >= last:
                return  # Another process is at it, or was.
            new = select(
                literal(name), event.position, literal(0), CLOCK, event.at + PATIENCE
            ).where(
                event.position.between(seen + 1, last),
                event.type.startswith(self._channel.prefix),
                event.at > CLOCK - PATIENCE,
            )
            await connection.execute(
                insert(outbox).from_select(list(outbox.c)[:5], new).on_conflict_do_nothing()
            )
            await connection.execute(
                update(feed_cursors).where(feed_cursors.c.reader == name).values(position=last)
            )

    async def _claim(self) -> list[Event]:
        ready = self._mine & (outbox.c.due_at <= select(CLOCK).scalar_subquery())
        if self._channel.in_order:
            first = select(func.min(outbox.c.position)).where(self._mine).correlate(None)
            ready &= outbox.c.position == first.scalar_subquery()
        due = (
            select(outbox.c.position)
            .where(ready)
            .order_by(outbox.c.due_at, outbox.c.position)
            .limit(BATCH_SIZE)
            .with_for_update(skip_locked=True)
            .cte("due")
            .prefix_with("MATERIALIZED")
        )
        claim = update(outbox).where(self._mine, outbox.c.position.in_(select(due.c.position)))
        async with self._database.autocommit() as connection:
            claimed = claim.values(due_at=CLOCK + CLAIM).returning(outbox.c.position)
            if not (positions := list(await connection.scalars(claimed))):
                return []
            query = select(*EVENT_COLUMNS).where(among(events.c.position, positions))
            return [Event(*row) for row in await connection.execute(query.order_by("position"))]

    async def _deliver(self, event: Event) -> bool:
        this = self._mine & (outbox.c.position == event.position)
        try:
            await self._channel.send(event)
        except Undelivered as failure:
            if not self._failing:
                log.warning(
                    f"Delivery failed, and will be retried: {failure}", to=self._channel.name
                )
            self._failing = True
            seconds = func.least(
                func.power(2, func.least(outbox.c.attempts, 10)), LONGEST_WAIT_SECONDS
            )
            retry = {
                "attempts": outbox.c.attempts + 1,
                "due_at": CLOCK + seconds * timedelta(seconds=1),
            }
            async with self._database.transaction() as connection:
                await connection.execute(update(outbox).where(this).values(retry))
            return False
        self._failing = False
        return True
