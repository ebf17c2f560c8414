"""Delivering events at least once.

The outbox is filled from the event feed, so a sale writes nothing for it and never waits on it.
Every process delivers. One claims a batch by putting its rows' `due_at` a little way ahead, and
keeps doing so while it sends. So nobody repeats what a slow receiver is still answering, and what
a dead process began is soon tried again.

People's channels deliver in order, or after an outage the last message could be an alert that has
since cleared. One such channel may have several targets. A message that only some of them took
holds up no other: it is retried for the rest alone, for as long as its alert is open.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import structlog
from sqlalchemy import ColumnElement, any_, case, delete, exists, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import first_to_end, to_the_end
from app.db.engine import CLOCK, Database, among
from app.db.tables import alerts, events, feed_cursors, outbox
from app.errors import TryLater
from app.events.feed import EVENT_COLUMNS, LAST_POSITION, Event, Feed
from app.events.receivers import Receiver, Undelivered, back_off

CHECK_SECONDS = 0.5
BATCH_SIZE = 20
PATIENCE = timedelta(days=3)
CLAIM = timedelta(seconds=15)
LONGEST_WAIT_SECONDS = 300
NEW_CHANNEL_BACKLOG = timedelta(minutes=1)

_event = events.c
_START_OF_BACKLOG = func.coalesce(
    select(_event.position)
    .where(_event.position.is_not(None), _event.at <= CLOCK - NEW_CHANNEL_BACKLOG)
    .order_by(_event.position.desc())
    .limit(1)
    .scalar_subquery(),
    0,
)
_ALERT_TYPE, _SUBJECT = _event.data["type"].astext, _event.data["subject"].astext
_TELLS_OF_OPEN_ALERT = _event.type.in_(("alert.raised", "alert.digest")) & exists().where(
    alerts.c.type == _ALERT_TYPE,
    alerts.c.subject == func.coalesce(_SUBJECT, alerts.c.subject),  # A digest has none.
    alerts.c.raised_at <= _event.at,
)
_LATEST_EVENTS_OF_OPEN_ALERTS = (
    select(func.max(_event.position))
    .where(_event.position.is_not(None), _TELLS_OF_OPEN_ALERT)
    .group_by(_ALERT_TYPE, _SUBJECT)
    .correlate(None)
)

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Channel:
    name: str  # under which its progress is stored
    prefix: str  # of the event types that it takes
    send: Callable[[Event, Collection[str]], Awaitable[None]]  # but not to these targets
    for_people: bool = False  # in order, and starting with the alerts that are open
    label: str = ""  # by which a host knows it; no secret


class _Delivery(NamedTuple):
    event: Event
    attempts: int
    reached: list[str] | None
    tells_of_open_alert: bool


class OutboxWorker:
    def __init__(self, database: Database, channel: Channel) -> None:
        self._database, self._channel = database, channel
        self._receiver = Receiver(channel.name)
        self._mine = outbox.c.channel == channel.name
        self._has_run = False
        self._logged: str | None = None

    async def run_once(self) -> None:
        await to_the_end(self._fill())  # It takes locks.
        while due := await to_the_end(self._claim()):
            failures: dict[int, Undelivered] = {}
            await first_to_end(self._send_all(due, failures), self._keep_claim(due))
            await to_the_end(self._record(due, failures))
            if len(failures) == len(due):
                return  # A dead receiver gets one batch for each check, and no more.

    async def _fill(self) -> None:
        """Queue the events that have come since this channel's cursor."""
        await Feed(self._database).number_new_events()
        name = self._channel.name
        cursor = select(feed_cursors.c.position).where(feed_cursors.c.reader == name)
        async with self._database.autocommit() as connection:
            known = select(cursor.scalar_subquery(), LAST_POSITION.scalar_subquery())
            seen, last = (await connection.execute(known)).one()
        if self._has_run and seen is not None and seen >= last:
            return
        async with self._database.transaction() as connection:
            if not self._has_run:  # A restart is how a host says that a receiver has been mended.
                await self._receiver.resume(connection)
            if seen is None:
                await self._open_channel(connection)
            seen = await connection.scalar(cursor.with_for_update(skip_locked=True))
            if seen is not None and seen < last:  # Or another process is at it, or was.
                new = _event.position.between(seen + 1, last) & (_event.at > CLOCK - PATIENCE)
                await self._queue(connection, new, _event.at + PATIENCE)
                await connection.execute(
                    update(feed_cursors).where(feed_cursors.c.reader == name).values(position=last)
                )
        self._has_run = True

    async def _open_channel(self, connection: AsyncConnection) -> None:
        """Give a new channel its cursor. One for people first gets the alerts that are open."""
        start = insert(feed_cursors).values(reader=self._channel.name, position=_START_OF_BACKLOG)
        at = await connection.scalar(
            start.on_conflict_do_nothing().returning(feed_cursors.c.position)
        )
        if at and self._channel.for_people:
            latest = await connection.scalars(_LATEST_EVENTS_OF_OPEN_ALERTS)
            earlier = among(_event.position, [each for each in latest if each <= at])
            await self._queue(connection, earlier, CLOCK + PATIENCE)

    async def _queue(
        self,
        connection: AsyncConnection,
        which: ColumnElement[bool],
        gives_up_at: ColumnElement[Any],
    ) -> None:
        values: dict[str, ColumnElement[Any]] = {
            "channel": literal(self._channel.name),
            "position": _event.position,
            "attempts": literal(0),
            "due_at": CLOCK,
            "gives_up_at": gives_up_at,
        }
        rows = select(*values.values()).where(which, _event.type.startswith(self._channel.prefix))
        await connection.execute(
            insert(outbox).from_select(list(values), rows).on_conflict_do_nothing()
        )

    async def _claim(self) -> list[_Delivery]:
        """Take a batch of the deliveries that are due, so that no other process sends them."""
        row = outbox.c
        ready = self._mine & (row.due_at <= select(CLOCK).scalar_subquery())
        if self._channel.for_people:
            first = select(func.min(row.position)).where(self._mine, row.reached.is_(None))
            is_next = row.position == first.correlate(None).scalar_subquery()
            ready &= is_next | row.reached.is_not(None)
        due = (
            select(row.position)
            .where(ready, ~self._receiver.is_paused)
            .order_by(row.due_at, row.position)
            .limit(case((self._receiver.is_recovering, 1), else_=BATCH_SIZE))
            .with_for_update(skip_locked=True)
            .correlate(None)
        )
        claim = (
            update(outbox)
            .where(self._mine, row.position == any_(func.array(due.scalar_subquery())))
            .values(due_at=CLOCK + CLAIM)
            .returning(row.position, row.attempts, row.reached)
        )
        async with self._database.transaction() as connection:
            claimed = {each.position: each for each in await connection.execute(claim)}
            if not claimed:
                return []
            found = await connection.execute(
                select(*EVENT_COLUMNS, _TELLS_OF_OPEN_ALERT)
                .where(among(_event.position, claimed))
                .order_by(_event.position)
            )
        return [
            _Delivery(Event(*each[:-1]), state.attempts, state.reached, each[-1])
            for each in found
            if (state := claimed.get(each.position))
        ]

    async def _send_all(self, due: Sequence[_Delivery], failures: dict[int, Undelivered]) -> None:
        async def send(delivery: _Delivery) -> None:
            try:
                if not delivery.reached or delivery.tells_of_open_alert:
                    await self._channel.send(delivery.event, delivery.reached or ())
            except Undelivered as failure:
                failures[delivery.event.position] = failure

        await asyncio.gather(*map(send, due))

    async def _keep_claim(self, due: Sequence[_Delivery]) -> None:
        async def renew() -> None:
            claimed = among(outbox.c.position, [each.event.position for each in due])
            async with self._database.transaction() as connection:
                await connection.execute(
                    update(outbox).where(self._mine, claimed).values(due_at=CLOCK + CLAIM)
                )

        while True:
            await asyncio.sleep(CLAIM.total_seconds() / 3)
            with suppress(TryLater):
                await to_the_end(renew())

    async def _record(self, due: Sequence[_Delivery], failures: dict[int, Undelivered]) -> None:
        problem = str(next(iter(failures.values()))) if failures else None
        if problem and problem != self._logged:
            log.warning(f"Delivery failed, and will be retried: {problem}", to=self._channel.label)
        self._logged = problem
        done = [each.event.position for each in due if each.event.position not in failures]
        async with self._database.transaction() as connection:
            await connection.execute(
                delete(outbox).where(self._mine, among(outbox.c.position, done))
            )
            for event, attempts, *_ in due:
                if failure := failures.get(event.position):
                    await connection.execute(
                        update(outbox)
                        .where(self._mine, outbox.c.position == event.position)
                        .values(
                            attempts=attempts + 1,
                            due_at=CLOCK + back_off(attempts, LONGEST_WAIT_SECONDS),
                            reached=sorted(failure.reached) or None,
                        )
                    )
            await self._receiver.note(connection, list(failures.values()))
