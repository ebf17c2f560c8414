"""The connection pool, and transactions.

Settings and locks last for one transaction, never for a session, so that PgBouncer can be used.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from enum import IntEnum
from typing import Any

import asyncpg
from sqlalchemy import ColumnElement, any_, event, exc, func, literal, select, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from app.db.bulk import as_json
from app.db.connecting import connector_for, is_true
from app.db.outages import Cause, Outage, translated_errors
from app.db.prepared import driver_of
from app.db.tables import Time, metadata
from app.errors import Busy

POOL_SIZE = 10
POOL_WAIT_SECONDS = 5
STATEMENT_SECONDS = 12
FROZEN_SECONDS = 10
RECENT_SECONDS = 10  # for which a failure counts as a present problem

CLOCK = func.clock_timestamp(type_=Time)

# This statement fails unless every table has its primary key. A restore adds each key only after
# the table's rows, so nothing is decided or cached from half-restored data.
_KEYS = ",".join(f"{name}_pkey" for name in metadata.tables)
_REQUIRE_WHOLE_SCHEMA = f"SELECT '{{{_KEYS}}}'::regclass[] IS NULL"
# A generic plan, or statistics that are out of date in a rush, can make a sequential scan look
# cheap, so such scans are discouraged. Postgres does that by giving them a huge cost, which would
# trigger JIT compilation wherever a scan is unavoidable. So JIT is off too.
_KEEP_TO_INDEXES = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
_BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ"
_BEGIN = (
    # The level is explicit because, under a stricter server default, a writer would not see what
    # the previous holder of its lock committed, and would oversell.
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';"
    # Planning a sale's statements anew each time would take longer than running them.
    "SET LOCAL plan_cache_mode = force_generic_plan;"
    # A process that freezes while it holds a lock must not stop the others for long.
    f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'"
)
# That timeout does not run between the messages of one statement, where a process can freeze too.
# So whoever fails to get a lock ends the sessions that have waited that long for their client.
_EVICT_FROZEN = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename = current_user"
    " AND application_name = 'roost' AND xact_start IS NOT NULL AND wait_event_type = 'Client'"
    " AND state_change < clock_timestamp() - make_interval(secs => :seconds)"
)
# No probe can rule these out, since they may strike only some statements.
_INTERMITTENT = (Cause.DISK_FULL, Cause.FAILING, Cause.SLOW)


class Mutex(IntEnum):
    """Advisory locks, held to the end of a transaction. The prefix spells "roost"."""

    MIGRATION = 0x726F6F737401
    MIRROR = 0x726F6F737402
    EVENT_FEED = 0x726F6F737403
    RULES = 0x726F6F737404
    ALERTS = 0x726F6F737405
    PLANS = 0x726F6F737410
    SOLD_OUT = 0x726F6F737411


class Database:
    def __init__(self, url: str, *, migrating: bool = False) -> None:
        self._connector = connector_for(url)
        self._migrating, self._behind_pooler = migrating, False
        self._generation = 0  # The pool replaces a connection from an earlier one.
        self._failed_at: dict[Cause, float] = {}
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connect,
            # Transactions are begun below, with their settings, in one round trip.
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_reset_on_return=None,
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=POOL_WAIT_SECONDS,
            pool_use_lifo=True,  # The one used last is the likeliest to have a statement prepared.
            hide_parameters=True,
            json_serializer=as_json,
        )
        event.listen(self._engine.sync_engine, "checkout", self._replace_if_unusable)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """Yield a connection in a READ COMMITTED transaction, and commit on leaving the block."""
        try:
            async with self._in_transaction(_BEGIN) as connection:
                yield connection
        except Busy as busy:
            if isinstance(busy.__cause__, exc.DBAPIError | asyncpg.PostgresError):
                self._note(Cause.SLOW)
                async with self.autocommit() as connection:
                    await connection.execute(_EVICT_FROZEN, {"seconds": FROZEN_SECONDS})
            raise

    def snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """Yield a connection in a REPEATABLE READ transaction, for reads that must agree."""
        return self._in_transaction(_BEGIN_SNAPSHOT)

    @asynccontextmanager
    async def autocommit(self) -> AsyncIterator[AsyncConnection]:
        """Yield a connection outside any transaction. One left in a doubtful state is closed."""
        try:
            with translated_errors():
                async with self._engine.connect() as connection:
                    driver = driver_of(connection)
                    try:
                        yield connection
                    except (asyncio.CancelledError, TimeoutError):
                        driver.terminate()  # Its statement may still be running.
                        raise
                    finally:
                        if not driver.is_closed() and driver.is_in_transaction():
                            driver.terminate()
        except Outage as outage:
            self._note(outage.cause)
            # Every pooled connection leads to the same server, and would fail alike. A new one
            # looks for the primary again, and has the database's settings as they are now.
            if outage.cause in (Cause.READ_ONLY, Cause.SLOW):
                self._generation += 1
            raise

    def recent_failures(self) -> list[Cause]:
        since = time.monotonic() - RECENT_SECONDS
        return [cause for cause, at in self._failed_at.items() if at > since]

    def _note(self, cause: Cause) -> None:
        if cause in _INTERMITTENT:
            self._failed_at[cause] = time.monotonic()

    def _replace_if_unusable(self, adapter: Any, record: Any, _: object) -> None:
        if record.info.setdefault("generation", self._generation) != self._generation:
            adapter.driver_connection.terminate()  # A polite close would wait for a hung server.
        if adapter.driver_connection.is_closed():
            raise exc.DisconnectionError

    @asynccontextmanager
    async def _in_transaction(self, begin: str) -> AsyncIterator[AsyncConnection]:
        async with self.autocommit() as connection:
            driver = driver_of(connection)
            try:
                setup = () if self._migrating else (_KEEP_TO_INDEXES, _REQUIRE_WHOLE_SCHEMA)
                await driver.execute("; ".join((begin, *setup)))
                yield connection
            except Exception as error:
                if not isinstance(error, TimeoutError) and not driver.is_closed():
                    await driver.execute("ROLLBACK")
                raise
            await driver.execute("COMMIT")

    async def _connect(self) -> Any:
        """Open a connection, which keeps its prepared statements unless it leads to a pooler.

        Behind a pooler such as PgBouncer, each transaction may reach another session, where the
        statements are unknown. A pooler is recognised by the process id that it reports at login,
        which is not the session's. Never keeping statements would need no such check, but a hold
        that arrives alone would then cost about half as much CPU time again.
        """
        timeout = None if self._migrating else STATEMENT_SECONDS
        if not self._behind_pooler:
            driver = await self._connector.connect(command_timeout=timeout)
            if await _has_own_session(driver):
                return driver
            driver.terminate()
            self._behind_pooler = True
        return await self._connector.connect(command_timeout=timeout, statement_cache_size=0)

    async def now(self) -> datetime:
        async with self.autocommit() as connection:
            return await now(connection)

    async def close(self) -> None:
        await self._engine.dispose()


async def now(connection: AsyncConnection) -> datetime:
    return (await connection.execute(select(CLOCK))).scalar_one()


async def require_whole_schema(connection: AsyncConnection) -> None:
    """Fail during a restore. Call it outside a transaction, before trusting an empty result."""
    await driver_of(connection).execute(_REQUIRE_WHOLE_SCHEMA)


async def acquire(connection: AsyncConnection, mutex: Mutex) -> None:
    await driver_of(connection).execute(f"SELECT pg_advisory_xact_lock({mutex.value})")


def among(column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
    """Return `column IN values` with one array parameter, so one statement serves any number."""
    return column == any_(literal(list(values), ARRAY(column.type)))


async def _has_own_session(driver: "asyncpg.Connection[Any]") -> bool:
    return await is_true(driver, f"pg_backend_pid() = {driver.get_server_pid()}")
