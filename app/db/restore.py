"""Replacing the database with a backup, in one transaction.

`pg_restore` only turns the archive into SQL, which also proves that it is whole. Roost runs that
SQL itself, so that one commit covers dropping the tables, loading the old ones, migrating them and
revoking keys again. Replicas wait meanwhile, and then see either the old database or the finished
one. If any step fails, nothing has changed.
"""

import re
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import asyncpg
from sqlalchemy import RowMapping, delete, exc, inspect, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.backup import complaint_of
from app.db.embedded import client_program
from app.db.migrate import (
    cause_of,
    refuse_unknown_revision,
    revision_of,
    schema_transaction,
    upgrade,
)
from app.db.prepared import driver_of
from app.db.tables import api_keys, dashboard_sessions, metadata, panel_state, sync_lease
from app.errors import SetupError

LOCK_SECONDS = 60
CHUNK_BYTES = 2**20

_TO_SQL = "--file=- --clean --if-exists --no-owner --no-privileges --no-comments --no-tablespaces"
_COPY = re.compile(rb"COPY (?P<schema>.+?)\.(?P<table>.+?) \((?P<columns>.+)\) FROM stdin;\n")
_END_OF_ROWS = b"\\.\n"
# Commands for psql, and a setting that only Postgres 17 and later know.
_SKIPPED = (b"\\restrict ", b"\\unrestrict ", b"SET transaction_timeout ")
_TABLES = {*metadata.tables, "alembic_version"}


@contextmanager
def unpacked(archive: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The SQL of a Roost backup, in a file that has no name. Anything else is refused."""
    command = [str(client_program("pg_restore")), *_TO_SQL.split()]
    with tempfile.TemporaryFile() as script:
        done = subprocess.run(command, stdin=archive, stdout=script, stderr=subprocess.PIPE)
        if done.returncode:
            raise SetupError(
                f"Cannot read {name} as a backup ({complaint_of(done)}): "
                "give a whole file made by `roost backup` or `pg_dump -Fc`. Nothing was changed."
            )
        script.seek(0)
        filled = {copy["table"] for line in script if (copy := _COPY.fullmatch(line))}
        if not filled >= {b"alembic_version", b"panel_state", b"reservations"}:
            raise SetupError(f"{name} is not a backup of a Roost database. Nothing was changed.")
        script.seek(0)
        yield script


async def restore_backup(url: str, script: IO[bytes]) -> None:
    """Replace Roost's tables with those of an `unpacked` backup, at the current schema."""
    try:
        async with schema_transaction(url) as connection:
            revoked = await _drop_tables(connection)
            await _run_script(driver_of(connection), script)
            refuse_unknown_revision(await connection.run_sync(revision_of), "The backup")
            await connection.run_sync(upgrade)
            if missing := _TABLES - await _existing_tables(connection):
                raise SetupError(f"The backup lacks the table {min(missing)}. Nothing was changed.")
            await _revoke_again(connection, revoked)
            # A session that was signed out since the backup must stay so.
            await connection.execute(delete(dashboard_sessions))
            # Whoever takes the lease next begins with a full read of the panel.
            await connection.execute(update(sync_lease).values(epoch=None, expires_at=None))
    except (exc.DBAPIError, asyncpg.PostgresError) as error:
        raise SetupError(f"The restore failed ({cause_of(error)}). Nothing was changed.") from None


async def _existing_tables(connection: AsyncConnection) -> set[str]:
    return _TABLES.intersection(await connection.run_sync(lambda c: inspect(c).get_table_names()))


async def _drop_tables(connection: AsyncConnection) -> Sequence[RowMapping]:
    """Drop Roost's tables, and return the keys that were revoked in them."""
    tables = await _existing_tables(connection)
    if not tables:
        return []
    if panel_state.name not in tables:  # A panel's own database has `nodes` and `servers` too.
        raise SetupError(
            f"The database has a table {min(tables)}, but is not Roost's: "
            "point ROOST_DATABASE_URL at an empty database. Nothing was changed."
        )
    refuse_unknown_revision(await connection.run_sync(revision_of), "The database")
    await _lock(driver_of(connection), sorted(tables))
    revoked: Sequence[RowMapping] = []
    if api_keys.name in tables:
        keys = select(*(column for column in api_keys.c if column is not api_keys.c.id))
        found = await connection.execute(keys.where(api_keys.c.revoked_at.is_not(None)))
        revoked = found.mappings().all()
    await driver_of(connection).execute(f"DROP TABLE {', '.join(tables)} CASCADE")
    return revoked


async def _lock(driver: "asyncpg.Connection[Any]", tables: list[str]) -> None:
    """Lock each table, so that in a deadlock with a replica it is the replica that gives way.

    Postgres ends whichever side has waited for a second. So the restore waits only briefly at a
    time, keeping the locks that it already has.
    """
    deadline = time.monotonic() + LOCK_SECONDS
    await driver.execute("SET LOCAL lock_timeout = '200ms'")
    while tables:
        try:
            await driver.execute(f"SAVEPOINT attempt; LOCK TABLE {tables[0]}; RELEASE attempt")
            tables = tables[1:]
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            await driver.execute("ROLLBACK TO attempt; RELEASE attempt")
            if time.monotonic() > deadline:
                raise SetupError(
                    f"Something has been using the table {tables[0]} for {LOCK_SECONDS} seconds, "
                    "such as a backup: try again when it has ended. Nothing was changed."
                ) from None


async def _run_script(driver: "asyncpg.Connection[Any]", script: IO[bytes]) -> None:
    """Run a dump's statements, and stream the rows that follow each of its COPY lines."""
    search_path = await driver.fetchval("SHOW search_path")
    statements: list[bytes] = []
    for line in script:
        if copy := _COPY.fullmatch(line):
            await _execute(driver, statements)
            schema, table, columns = (part.decode().replace('"', "") for part in copy.groups())
            await driver.copy_to_table(
                table,
                schema_name=schema,
                columns=columns.split(", "),
                source=_rows(script),
                freeze=True,  # Or a replica whose snapshot is older would see an empty table.
            )
        elif not line.startswith(_SKIPPED):
            statements.append(line)
    await _execute(driver, statements)
    # The dump's settings would outlast the transaction, and a pooler would pass them on.
    await driver.execute("RESET ALL")
    await driver.execute("SELECT set_config('search_path', $1, true)", search_path)


async def _execute(driver: "asyncpg.Connection[Any]", statements: list[bytes]) -> None:
    # asyncpg fails on a query that is nothing but comments.
    await driver.execute(b"".join([*statements, b"SELECT"]).decode())
    statements.clear()


async def _rows(script: IO[bytes]) -> AsyncIterator[bytes]:
    chunk = bytearray()
    for line in script:
        if line == _END_OF_ROWS:
            break
        chunk += line
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def _revoke_again(connection: AsyncConnection, revoked: Sequence[RowMapping]) -> None:
    """Keys that this backup lacks are kept too, so that restoring a later one revives none."""
    for key in revoked:
        await connection.execute(
            insert(api_keys)
            .values(dict(key))
            .on_conflict_do_update(
                index_elements=["digest"], set_={"revoked_at": key["revoked_at"]}
            )
        )
