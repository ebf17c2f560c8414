"""A database for one test, and a way to move its time."""

import asyncio
import itertools
from datetime import timedelta
from urllib.parse import urlsplit

import asyncpg
from sqlalchemy import Engine, event
from sqlalchemy.util import LRUCache

from app.db.engine import Database
from app.db.migrate import migrate

_numbers = itertools.count()


class _CompiledStatements(LRUCache):
    """One cache for all engines, or each test's replica would compile its SQL afresh.

    A key begins with its engine's dialect, and here all of those are alike.
    """

    def get(self, key, default=None):
        return super().get(key[1:], default)

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


_compiled = _CompiledStatements(1000)


@event.listens_for(Engine, "engine_connect")
def _share_compiled_statements(connection):
    connection.execution_options(compiled_cache=_compiled)


def run_sql(url, statement, *arguments):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    return asyncio.run(run())


class Cluster:
    def __init__(self, url):
        self.url = url
        self._template = self.empty_database()
        asyncio.run(migrate(self._template.url))

    def empty_database(self, template="template0"):
        name = f"test_{next(_numbers)}"
        run_sql(self.url, f"CREATE DATABASE {name} TEMPLATE {template}")
        return TestDatabase(self, name)

    def migrated_database(self):
        return self.empty_database(self._template.name)


class TestDatabase:
    __test__ = False

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.url = urlsplit(cluster.url)._replace(path=f"/{name}").geturl()

    def sql(self, statement, *arguments):
        return run_sql(self.url, statement, *arguments)

    def drop(self):
        run_sql(self.cluster.url, f"DROP DATABASE {self.name} WITH (FORCE)")

    def refuse_connections(self, refuse=True):
        run_sql(self.cluster.url, f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS {not refuse}")
        if refuse:
            run_sql(
                self.cluster.url,
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1",
                self.name,
            )

    def allow_duplicates_in(self, table):
        """For a control. The key's name stays, or Roost would take this for half a restore."""
        self.sql(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")
        self.sql(f"CREATE INDEX {table}_pkey ON {table} ((1))")

    def pass_time(self, seconds):
        """The database's clock decides, so the stored times of holds move instead."""
        self.sql(
            """
            WITH holds AS (
                UPDATE reservations SET
                    expires_at = expires_at - $1::interval,
                    created_at = created_at - $1::interval,
                    fallback = jsonb_set(fallback, '{expires_at}', coalesce(
                        to_jsonb((fallback->>'expires_at')::timestamptz - $1::interval), 'null'))
            ), claimed AS (UPDATE claims SET expires_at = expires_at - $1::interval
            ), moves AS (UPDATE move_plans SET expires_at = expires_at - $1::interval
            ), keys AS (UPDATE idempotency_keys SET created_at = created_at - $1::interval)
            UPDATE locations SET token = token # 1, revision = revision + 1
            """,
            timedelta(seconds=seconds),
        )

    def age_mirror(self, seconds):
        self.sql(
            """
            WITH nodes AS (UPDATE nodes SET unreconciled_since = unreconciled_since - $1::interval),
                 polls AS (UPDATE panel_state SET polled_at = polled_at - $1::interval)
            UPDATE locations SET token = token # 1, revision = revision + 1
            """,
            timedelta(seconds=seconds),
        )

    def everything(self):
        """Every row of every table, as text."""
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return "\n".join(
            row[0] for (table,) in tables for row in self.sql(f"SELECT t::text FROM {table} t")
        )


def with_database(database, work):
    """Run `await work(Database)` as one of Roost's own jobs would."""

    async def run():
        engine = Database(database.url)
        try:
            return await work(engine)
        finally:
            await engine.close()

    return asyncio.run(run())
