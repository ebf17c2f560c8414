"""Connections, and what their failures mean to a caller.

Nothing here relies on a session: settings and locks last for one transaction.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from enum import IntEnum
from typing import Any

import asyncpg
from sqlalchemy import ColumnElement, any_, bindparam, exc, func, literal, select, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from app.db.tables import Time
from app.errors import Busy, DatabaseUnavailable

POOL_SIZE = 10
CONNECT_SECONDS = 5
STATEMENT_SECONDS = 12
FROZEN_SECONDS = 10

CLOCK = func.clock_timestamp(type_=Time)

_TIME_LIMITS = select(
    func.set_config("lock_timeout", "5s", True),
    # A process that freezes while it holds a lock must not stop the others for long.
    func.set_config("idle_in_transaction_session_timeout", f"{FROZEN_SECONDS}s", True),
)
# That timeout is not armed between the messages of one statement, where a process can freeze too.
_EVICT_FROZEN = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename = current_user"
    " AND application_name = 'roost' AND xact_start IS NOT NULL AND wait_event_type = 'Client'"
    " AND state_change < clock_timestamp() - make_interval(secs => :seconds)"
)
# Lock timeout, deadlock, cancelled statement.
_BUSY = ("55P03", "40P01", "57014")
# Connection, login, no such database, out of resources, shutdown, I/O, read-only standby,
# idle too long, and a table that a restore has dropped for the moment.
_UNAVAILABLE = ("08", "28", "3D", "53", "57", "58", "25006", "25P03", "42P01")


class Mutex(IntEnum):
    """Advisory locks, held to the end of a transaction. The prefix spells "roost"."""

    MIGRATION = 0x726F6F737401
    MIRROR = 0x726F6F737402
    EVENT_FEED = 0x726F6F737403
    RULES = 0x726F6F737404
    ALERTS = 0x726F6F737405


class Database:
    def __init__(self, url: str, *, statement_seconds: float | None = STATEMENT_SECONDS) -> None:
        async def connect() -> Any:
            # asyncpg reads the URL itself, since it knows libpq's options, such as sslmode.
            try:
                return await asyncpg.connect(
                    url,
                    timeout=CONNECT_SECONDS,
                    command_timeout=statement_seconds,
                    server_settings={"application_name": "roost"},
                )
            except Exception as error:
                raise _unavailable() from error

        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=connect,
            # Named, because under a stricter default a writer would not see what the previous
            # holder of its lock committed, and would oversell.
            isolation_level="READ COMMITTED",
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=CONNECT_SECONDS,
            hide_parameters=True,
        )
        self._autocommit = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._snapshot = self._engine.execution_options(isolation_level="REPEATABLE READ")

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """Commits on leaving the block."""
        try:
            with _translated_errors():
                async with self._engine.begin() as connection:
                    await connection.execute(_TIME_LIMITS)
                    yield connection
        except Busy as busy:
            if isinstance(busy.__cause__, exc.DBAPIError):
                async with self.autocommit() as connection:
                    await connection.execute(_EVICT_FROZEN, {"seconds": FROZEN_SECONDS})
            raise

    @asynccontextmanager
    async def autocommit(self) -> AsyncIterator[AsyncConnection]:
        """For statements that stand alone."""
        with _translated_errors():
            async with self._autocommit.connect() as connection:
                yield connection

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        """For several reads that must see one moment."""
        with _translated_errors():
            async with self._snapshot.connect() as connection:
                yield connection

    async def now(self) -> datetime:
        async with self.autocommit() as connection:
            return await now(connection)

    async def close(self) -> None:
        await self._engine.dispose()


async def now(connection: AsyncConnection) -> datetime:
    return (await connection.execute(select(CLOCK))).scalar_one()


async def acquire(connection: AsyncConnection, mutex: Mutex) -> None:
    await connection.execute(select(func.pg_advisory_xact_lock(mutex.value)))


def among(column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
    """`IN`, as one array parameter: any number of values, and one prepared statement."""
    return column == any_(literal(list(values), ARRAY(column.type)))


def among_given(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """`among` for a sale's statements, which are built once: that costs more than running them."""
    return column == any_(bindparam(parameter, type_=ARRAY(column.type)))


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise Busy("Every database connection is in use. Try again.") from error
    except (exc.DBAPIError, asyncpg.PostgresError) as error:
        sqlstate = getattr(getattr(error, "orig", error), "sqlstate", None) or ""
        if sqlstate in _BUSY:
            raise Busy("A lock was not released in time. Try again.") from error
        if sqlstate.startswith(_UNAVAILABLE) or getattr(error, "connection_invalidated", False):
            raise _unavailable() from error
        raise
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise _unavailable() from error


def _unavailable() -> DatabaseUnavailable:
    return DatabaseUnavailable("The database does not answer. Try again shortly.", retry_after=2)
