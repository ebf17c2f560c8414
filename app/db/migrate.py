"""Bringing the schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, text

from app.db.engine import Database, Mutex, acquire
from app.errors import SetupError

_HERE = Path(__file__).parent
# A wheel carries the migrations inside the package; a checkout has them at its top.
_SCRIPTS = _HERE / "alembic" if (_HERE / "alembic").is_dir() else _HERE.parents[1] / "migrations"


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return config


async def migrate(url: str) -> str:
    """Apply what is missing and return the schema's revision. Replicas that race take turns."""
    database = Database(url, migrating=True)
    try:
        async with database.transaction() as connection:
            await connection.execute(text("SET LOCAL lock_timeout = 0"))
            await connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            await acquire(connection, Mutex.MIGRATION)
            return await connection.run_sync(_upgrade)
    except exc.DBAPIError as error:
        cause = str(error.orig).splitlines()[0].rpartition(">: ")[2]
        raise SetupError(
            f"Cannot create Roost's tables ({cause}): "
            "point ROOST_DATABASE_URL at a database that its user owns and only Roost uses."
        ) from None
    finally:
        await database.close()


def _upgrade(connection: Connection) -> str:
    config = alembic_config()
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise SetupError(
            f"The database has schema {current}, which this Roost does not know: "
            "upgrade Roost, or check ROOST_DATABASE_URL."
        )
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
    return known[0]
