"""Bringing the schema up to date."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex, acquire
from app.errors import SetupError

_HERE = Path(__file__).parent
# A wheel carries the migrations inside the package; a checkout has them at its top.
_SCRIPTS = _HERE / "alembic" if (_HERE / "alembic").is_dir() else _HERE.parents[1] / "migrations"


def alembic_config() -> Config:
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
    return MigrationContext.configure(connection).get_current_revision()


def known_revisions() -> list[str]:
    """The newest comes first."""
    scripts = ScriptDirectory.from_config(alembic_config())
    return [script.revision for script in scripts.walk_revisions()]


@asynccontextmanager
async def schema_transaction(url: str) -> AsyncIterator[AsyncConnection]:
    """A transaction without time limits, in which nobody else changes the schema."""
    database = Database(url, migrating=True)
    try:
        async with database.transaction() as connection:
            await connection.execute(text("SET LOCAL lock_timeout = 0"))
            await connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            await acquire(connection, Mutex.MIGRATION)
            yield connection
    finally:
        await database.close()


async def migrate(url: str) -> str:
    """Apply what is missing and return the schema's revision. Replicas that race take turns."""
    try:
        async with schema_transaction(url) as connection:
            return await connection.run_sync(upgrade)
    except exc.DBAPIError as error:
        raise _wrong_database("create", error) from None


def upgrade(connection: Connection) -> str:
    """Migrate within a `schema_transaction`."""
    refuse_unknown_revision(revision_of(connection), "The database")
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
    return known_revisions()[0]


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
