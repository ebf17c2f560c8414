"""Finding the database for a command, and saying what is wrong when it cannot be used."""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import asyncpg
import structlog

from app.db.embedded import cluster_exists, default_data_dir, embedded_cluster
from app.db.engine import Database
from app.db.migrate import migrate
from app.errors import DatabaseUnavailable, SetupError
from app.settings import Settings

WATCH_SECONDS = 2
RETRY_SECONDS = 30

T = TypeVar("T")

log = structlog.get_logger()


@contextmanager
def migrated_database(settings: Settings) -> Iterator[str]:
    """The URL of the configured database, or else of the embedded one, with its schema current."""
    with (
        nullcontext(settings.database_url.get_secret_value())
        if settings.database_url
        else embedded_cluster(_data_dir(settings))
    ) as url:
        try:
            asyncio.run(migrate(url))
            yield url
        except DatabaseUnavailable as error:
            raise SetupError(_diagnosis(error.__cause__)) from None


@contextmanager
def restarting_embedded_cluster(settings: Settings) -> Iterator[None]:
    """Nothing else would start it again, should it die under a running server."""
    stopping = threading.Event()

    def watch() -> None:
        while not settings.database_url and not stopping.wait(WATCH_SECONDS):
            try:
                # Not if the folder has been deleted, which would start an empty one.
                if has_database(settings):
                    with embedded_cluster(_data_dir(settings)):
                        pass
            except SetupError as error:
                log.error(str(error))
                stopping.wait(RETRY_SECONDS)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        watcher.join()


def _data_dir(settings: Settings) -> Path:
    return settings.data_dir or default_data_dir()


def has_database(settings: Settings) -> bool:
    """Whether there is one to use without making it."""
    return bool(settings.database_url) or cluster_exists(_data_dir(settings))


def run_with_database(settings: Settings, work: Callable[[Database], Awaitable[T]]) -> T:
    async def run(url: str) -> T:
        database = Database(url)
        try:
            return await work(database)
        finally:
            await database.close()

    existed = has_database(settings)
    with migrated_database(settings) as url:
        result = asyncio.run(run(url))
    # Run from another folder, as by cron, a command misses its .env and must not seem to succeed.
    made = f"ROOST_DATABASE_URL is not set, so a new database was made in {_data_dir(settings)}."
    for note in [*settings.warnings(), *([] if existed else [made])]:
        print(f"roost: {note}", file=sys.stderr)
    return result


def _diagnosis(cause: BaseException | None) -> str:
    """The driver's own message is left out where it could quote the URL, and so its password."""
    match cause:
        case asyncpg.InvalidCatalogNameError():
            return "The database in ROOST_DATABASE_URL does not exist: create it with `createdb`."
        case asyncpg.InvalidAuthorizationSpecificationError():
            return (
                "Postgres refuses the login in ROOST_DATABASE_URL: "
                "check its user and password, and the server's pg_hba.conf."
            )
        case asyncpg.TooManyConnectionsError():
            return "The server in ROOST_DATABASE_URL is full: raise its max_connections."
        case ssl.SSLError() | ConnectionError() if "SSL" in str(cause):
            return "TLS to the database failed: check sslmode in ROOST_DATABASE_URL."
        case socket.gaierror():
            return "The host in ROOST_DATABASE_URL is not known: check its spelling."
        case ValueError() | OverflowError() | asyncpg.UndefinedObjectError():
            return (
                "ROOST_DATABASE_URL is not valid: write postgresql://USER:PASSWORD@HOST:5432/"
                "DATABASE?sslmode=MODE, with special characters percent-encoded."
            )
    return (
        "Cannot reach the database: check the host and port in ROOST_DATABASE_URL, "
        "and that Postgres is running."
    )
