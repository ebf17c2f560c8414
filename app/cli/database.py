"""Finding the database for a command, and saying what is wrong when it cannot be used."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import asyncpg

from app.db.embedded import cluster_exists, default_data_dir, embedded_cluster
from app.db.engine import Database
from app.db.migrate import migrate
from app.errors import DatabaseUnavailable, SetupError
from app.settings import Settings

T = TypeVar("T")


@contextmanager
def migrated_database(settings: Settings) -> Iterator[str]:
    """The URL of the configured database, or else of the embedded one, with its schema current."""
    with (
        nullcontext(settings.database_url.get_secret_value())
        if settings.database_url
        else embedded_cluster(settings.data_dir or default_data_dir())
    ) as url:
        try:
            asyncio.run(migrate(url))
            yield url
        except DatabaseUnavailable as error:
            raise SetupError(_diagnosis(error.__cause__)) from None


def has_database(settings: Settings) -> bool:
    """Whether there is one to use without making it."""
    return bool(settings.database_url) or cluster_exists(settings.data_dir or default_data_dir())


def run_with_database(settings: Settings, work: Callable[[Database], Awaitable[T]]) -> T:
    async def run(url: str) -> T:
        database = Database(url)
        try:
            return await work(database)
        finally:
            await database.close()

    with migrated_database(settings) as url:
        return asyncio.run(run(url))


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
