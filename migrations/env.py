"""Alembic's entry point: runs on the connection that Roost hands it, or opens its own."""

import asyncio

from alembic import context
from sqlalchemy import Connection

from app.db.engine import Database
from app.db.tables import metadata
from app.settings import Settings


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, compare_server_default=True)
    with context.begin_transaction():
        context.run_migrations()


async def connect_and_run() -> None:
    url = Settings.load().database_url
    if url is None:
        raise SystemExit("ROOST_DATABASE_URL is not set: set it, or run `roost migrate` instead.")
    database = Database(url.get_secret_value(), migrating=True)
    async with database.transaction() as connection:
        await connection.run_sync(run)
    await database.close()


if connection := context.config.attributes.get("connection"):
    run(connection)
else:
    asyncio.run(connect_and_run())
