"""Bringing the schema up to date. Alembic is slow to import, so only real work imports it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex, acquire
from app.db.prepared import driver_of
from app.errors import SetupError

if TYPE_CHECKING:
    from alembic.config import Config

_HERE = Path(__file__).parent
# A wheel carries the migrations inside the package; a checkout has them at its top.
_SCRIPTS = _HERE / "alembic" if (_HERE / "alembic").is_dir() else _HERE.parents[1] / "migrations"


def alembic_config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return config


async def stored_revision(database: Database) -> str | None:
    """The schema's revision, or None if the database has none."""
    try:
        async with database.autocommit() as connection:
            return await connection.run_sync(revision_of)
    except exc.DBAPIError as error:
        raise _wrong_database("read", error) from None


def revision_of(connection: Connection) -> str | None:
    if connection.scalar(text("SELECT to_regclass('alembic_version') IS NULL")):
        return None
    revision: str | None = connection.scalar(text("SELECT max(version_num) FROM alembic_version"))
    return revision


def known_revisions() -> list[str]:
    """The newest comes first. Each script's name begins with its revision."""
    return sorted((path.name[:4] for path in _SCRIPTS.glob("versions/[0-9]*.py")), reverse=True)


@asynccontextmanager
async def schema_transaction(url: str) -> AsyncIterator[AsyncConnection]:
    """A transaction without time limits, in which nobody else changes the schema."""
    database = Database(url, migrating=True)
    try:
        async with database.transaction() as connection:
            _require_unicode(connection)
            await connection.execute(text("SET LOCAL lock_timeout = 0"))
            await connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            await acquire(connection, Mutex.MIGRATION)
            yield connection
    finally:
        await database.close()


def _require_unicode(connection: AsyncConnection) -> None:
    """One node or buyer with a letter that the database cannot store would stop every sale."""
    encoding = driver_of(connection).get_settings().server_encoding
    if encoding not in ("UTF8", "SQL_ASCII"):  # The second stores whatever bytes it is given.
        raise SetupError(
            f"The database's encoding is {encoding}, and Roost needs UTF8: make one with "
            "`createdb --template=template0 --encoding=UTF8 --locale=C`. "
            "`roost backup` and `roost restore` carry any data over."
        )


async def migrate(url: str) -> str:
    """Apply what is missing and return the schema's revision. Replicas that race take turns."""
    try:
        async with schema_transaction(url) as connection:
            return await connection.run_sync(upgrade)
    except exc.DBAPIError as error:
        raise _wrong_database("create", error) from None


def upgrade(connection: Connection) -> str:
    """Migrate within a `schema_transaction`."""
    revision, newest = revision_of(connection), known_revisions()[0]
    refuse_unknown_revision(revision, "The database")
    if revision != newest:
        from alembic import command

        config = alembic_config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    return newest


def refuse_unknown_revision(revision: str | None, subject: str) -> None:
    if revision is not None and revision not in known_revisions():
        raise SetupError(
            f"{subject} has schema {revision}, which this Roost does not know: "
            "upgrade Roost, or check ROOST_DATABASE_URL."
        )


def cause_of(error: Exception) -> str:
    """Postgres's own first line, without the statement or any row that it quotes."""
    return str(getattr(error, "orig", error)).splitlines()[0].rpartition(">: ")[2]


def _wrong_database(verb: str, error: exc.DBAPIError) -> SetupError:
    return SetupError(
        f"Cannot {verb} Roost's tables ({cause_of(error)}): "
        "point ROOST_DATABASE_URL at a database that its user owns and only Roost uses."
    )
