"""The one way to write a reservation: lock, read the clock, catch up, decide, write, commit."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database
from app.db.tables import IS_LIVE, reservations
from app.inventory.locations import lock_locations, read_locations
from app.reservations.ledger import Ledger
from app.reservations.views import Views


class Transaction:
    def __init__(self, connection: AsyncConnection, views: Views) -> None:
        self.connection = connection
        self.ledger: Ledger | None = None
        self._views = views

    async def lock(self, location_ids: Collection[str] | None) -> list[str]:
        """These locations, or all."""
        return await lock_locations(self.connection, location_ids)

    async def open_ledger(self, locked: Collection[str]) -> Ledger:
        """Read the clock and the locked locations, and record the holds that have lapsed."""
        # A later statement than the lock's, or it would give the time before the wait.
        locations, freshness = await read_locations(
            self.connection, locked, self._views.max_staleness
        )
        drafts = [await self._views.draft(self.connection, location) for location in locations]
        self.ledger = Ledger(drafts, freshness)
        return self.ledger


class Books:
    def __init__(self, database: Database, views: Views) -> None:
        self._database, self._views = database, views

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Writes the ledger and commits on leaving the block. A failure discards its drafts."""
        async with self._database.transaction() as connection:
            transaction = Transaction(connection, self._views)
            yield transaction
            if transaction.ledger:
                await transaction.ledger.write(connection)
        if transaction.ledger:
            for view in transaction.ledger.views.values():
                self._views.publish(view)

    async def expire(self) -> int:
        """Record the holds that have lapsed, and count those that nothing had recorded yet."""
        lapsed = reservations.c.expires_at <= select(CLOCK).scalar_subquery()
        async with self._database.snapshot() as connection:
            location_ids = await connection.scalars(
                select(reservations.c.location_id).where(IS_LIVE, lapsed).distinct()
            )
        count = 0
        for location_id in location_ids:
            async with self.transaction() as transaction:
                ledger = await transaction.open_ledger(await transaction.lock([location_id]))
                count += ledger.expired_count
        return count
