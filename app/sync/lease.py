"""The right to read the panel: one process holds it at a time.

It is a row that expires rather than a session's lock, which PgBouncer would not keep.
"""

import asyncio
import secrets
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database
from app.db.tables import sync_lease
from app.errors import TryLater

TERM = timedelta(seconds=9)
RENEW_SECONDS = 2.5


class LeaseLost(Exception):
    """Another process reads the panel now."""


class Lease:
    def __init__(self, database: Database, *, one_off: bool = False) -> None:
        """A `one_off` reader, such as `roost sync`, takes over from a running server at once."""
        self._database, self._one_off = database, one_off
        self._epoch = secrets.token_hex(16)

    @property
    def is_mine(self) -> ColumnElement[bool]:
        return sync_lease.c.epoch == self._epoch

    async def try_to_take(self) -> bool:
        takeable = [self.is_mine, sync_lease.c.epoch.is_(None), sync_lease.c.expires_at < CLOCK]
        if self._one_off:
            takeable.append(~sync_lease.c.one_off)
        # Random rather than counted, so that a restored backup cannot hand one out twice.
        epoch = secrets.token_hex(16)
        taken = await self._update(
            or_(*takeable), epoch=epoch, expires_at=CLOCK + TERM, one_off=self._one_off
        )
        if taken:
            self._epoch = epoch
        else:  # If the clock was set back, a holder who has died must not keep it the longer.
            await self._update(sync_lease.c.expires_at > CLOCK + TERM, expires_at=CLOCK + TERM)
        return taken

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            if not await self._update(self.is_mine, expires_at=CLOCK + TERM):
                raise LeaseLost

    async def verify(self, connection: AsyncConnection) -> None:
        """Raise unless this process has the lease, so that one that was replaced writes nothing."""
        if not await connection.scalar(select(self.is_mine)):
            raise LeaseLost

    async def release(self) -> None:
        with suppress(TryLater, TimeoutError):  # It runs out by itself.
            async with asyncio.timeout(2):
                await self._update(self.is_mine, epoch=None, expires_at=None)

    async def _update(self, condition: ColumnElement[bool], **values: object) -> bool:
        async with self._database.transaction() as connection:
            result = await connection.execute(update(sync_lease).where(condition).values(**values))
        return result.rowcount == 1
