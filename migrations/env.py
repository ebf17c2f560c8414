"""Alembic's entry point: runs on Roost's connection or on its own, or prints the SQL."""

import asyncio

from alembic import context
from sqlalchemy import Connection

from app.db.engine import Mutex
from app.db.migrate import schema_transaction
from app.db.tables import metadata
from app.errors import DatabaseUnavailable, SetupError
from app.settings import Settings


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, compare_server_default=True)
    with context.begin_transaction():
        context.run_migrations()


async def connect_and_run(url: str) -> None:
    async with schema_transaction(url) as connection:
        await connection.run_sync(run)


def print_sql() -> None:
    context.configure(dialect_name="postgresql", target_metadata=metadata, literal_binds=True)
    with context.begin_transaction():
        context.execute(f"SELECT pg_advisory_xact_lock({Mutex.MIGRATION.value})")
        context.run_migrations()


if context.is_offline_mode():
    print_sql()
elif connection := context.config.attributes.get("connection"):
    run(connection)
else:
    try:
        url = Settings.load().database_url
        if url is None:
            raise SetupError("ROOST_DATABASE_URL is not set: set it, or run `roost migrate`.")
        asyncio.run(connect_and_run(url.get_secret_value()))
    except (SetupError, DatabaseUnavailable) as error:
        raise SystemExit(str(error)) from None
