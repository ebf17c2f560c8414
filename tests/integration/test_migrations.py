"""The migrations build the schema that the code describes."""

import asyncio
import os
import subprocess
import sys

from alembic import command
from alembic.script import ScriptDirectory

from app.db.embedded import postgres_program
from app.db.engine import Database
from app.db.migrate import alembic_config, known_revisions, migrate
from app.db.tables import metadata
from tests.support.catalog import catalog
from tests.support.paths import ROOT


def rows(database):
    return sorted(database.everything().splitlines())


def run_on(database, work):
    async def run():
        engine = Database(database.url, migrating=True)
        try:
            async with engine.transaction() as connection:
                await connection.run_sync(work)
        finally:
            await engine.close()

    asyncio.run(run())


def downgrade(connection):
    config = alembic_config()
    config.attributes["connection"] = connection
    command.downgrade(config, "base")


def test_migrations_and_models_agree(database, empty):
    run_on(empty, metadata.create_all)

    modelled = catalog(empty)

    assert catalog(database) == modelled
    assert any("CHECK" in line for line in modelled)
    assert any("UNIQUE INDEX" in line and "WHERE" in line for line in modelled)


def test_there_is_one_head():
    scripts = ScriptDirectory.from_config(alembic_config())

    assert len(scripts.get_heads()) == 1
    assert [script.revision for script in scripts.walk_revisions()] == known_revisions()


def test_a_downgrade_leaves_nothing_and_can_be_undone(database):
    before = catalog(database), rows(database)

    run_on(database, downgrade)
    assert catalog(database) == set()

    asyncio.run(migrate(database.url))
    assert (catalog(database), rows(database)) == before


def test_a_schema_newer_than_the_code_is_refused(roost, database):
    database.sql("UPDATE alembic_version SET version_num = '9999'")
    before = database.everything()

    line = roost.complaint("serve", "--port", 0)

    assert "schema 9999" in line
    assert "upgrade Roost" in line
    assert database.everything() == before


def alembic(folder, *arguments, **environment):
    program = [sys.executable, "-m", "alembic", "--config", ROOT / "alembic.ini"]
    return subprocess.check_output([*program, *arguments], cwd=folder, env=os.environ | environment)


def test_alembic_alone_migrates(database, empty, tmp_path):
    alembic(tmp_path, "upgrade", "head", ROOST_DATABASE_URL=empty.url)

    assert (catalog(empty), rows(empty)) == (catalog(database), rows(database))


def test_alembic_prints_the_same_schema_as_sql(database, empty, tmp_path):
    script = alembic(tmp_path, "upgrade", "head", "--sql")

    psql = [postgres_program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", empty.url]
    subprocess.run(psql, input=script, check=True)

    assert (catalog(empty), rows(empty)) == (catalog(database), rows(database))
