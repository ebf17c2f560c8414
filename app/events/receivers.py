"""What is known of a receiver that is failing, shared by every process that delivers to it."""

import random
from collections.abc import Collection, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK
from app.db.tables import failing_receivers

LONGEST_PAUSE_SECONDS = 60  # unless the receiver asks for more

_column = failing_receivers.c


class Undelivered(Exception):
    """Its message says why, and must not quote the address, which may hold a secret."""

    def __init__(
        self, problem: str, *, pause: timedelta | None = None, reached: Collection[str] = ()
    ) -> None:
        super().__init__(problem)
        self.pause = pause  # If given, the receiver is to be sent nothing for at least so long.
        self.reached = reached  # those of its targets that have the message all the same


def back_off(failures: int, longest_seconds: float) -> timedelta:
    """About 1, 2, 4… seconds. The jitter keeps what failed together from being retried together."""
    seconds = min(2 ** min(failures, 20), longest_seconds)
    return timedelta(seconds=seconds * random.uniform(0.75, 1.25))


class Receiver:
    def __init__(self, channel: str) -> None:
        self._channel, self._mine = channel, _column.channel == channel
        self._is_paused = func.coalesce(_column.paused_until > CLOCK, False)

    @property
    def is_paused(self) -> ColumnElement[bool]:
        return exists().where(self._mine, self._is_paused)

    @property
    def is_recovering(self) -> ColumnElement[bool]:
        """Whether it has been paused, and has taken nothing since."""
        return exists().where(self._mine, _column.pauses > 0)

    async def resume(self, connection: AsyncConnection) -> None:
        await connection.execute(
            update(failing_receivers).where(self._mine).values(paused_until=None)
        )

    async def note(self, connection: AsyncConnection, failures: Sequence[Undelivered]) -> None:
        """Record how a batch went. A pause that another process began meanwhile stands."""
        over = delete(failing_receivers).where(self._mine, ~self._is_paused)
        pauses = await connection.scalar(over.returning(_column.pauses)) or 0
        if not failures:
            return
        gravest = max(
            failures, key=lambda each: timedelta.min if each.pause is None else each.pause
        )
        row = {"channel": self._channel, "problem": str(gravest), "pauses": 0}
        if gravest.pause is None:
            await connection.execute(insert(failing_receivers).values(row).on_conflict_do_nothing())
            return
        until = select(CLOCK + max(gravest.pause, back_off(pauses, LONGEST_PAUSE_SECONDS)))
        new = insert(failing_receivers).values(
            row | {"pauses": pauses + 1, "paused_until": until.scalar_subquery()}
        )
        await connection.execute(
            new.on_conflict_do_update(
                index_elements=["channel"],
                set_=dict(new.excluded),
                where=~func.coalesce(_column.paused_until > new.excluded.paused_until, False),
            )
        )
