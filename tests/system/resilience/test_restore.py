"""A `pg_dump` restored under replicas that go on taking requests."""

import asyncio
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import pytest
from sqlalchemy import text

from app.db.embedded import postgres_program
from app.db.restore import restore_backup, unpacked
from app.errors import Busy, DatabaseUnavailable
from app.keys.keyring import Keyring
from app.keys.roles import Role
from tests.support.client import bearer, limited_by, ok, refusal
from tests.support.database import with_database
from tests.support.replica import eventually

OUTWAIT_ROOST = {"PGOPTIONS": "-c deadlock_timeout=1min"}


def run(program, database, *arguments, script=None):
    command = [postgres_program(program), "--dbname", database.url, *arguments]
    env = os.environ | OUTWAIT_ROOST
    return subprocess.run(command, input=script, env=env, check=True, stdout=subprocess.PIPE).stdout


def psql(database, script):
    # A dump brackets itself in a pair of commands that half of one would not match.
    script = re.sub(rb"(?m)^\\(un)?restrict .*", b"", script)
    run("psql", database, "--no-psqlrc", "--set=ON_ERROR_STOP=1", script=script)


@pytest.mark.parametrize("program", ["roost", "pg_restore"])
def test_replicas_follow_a_restore_and_fail_cleanly_during_it(
    node, panel, database, start, roost, program
):
    busy = {"sync_interval": 0.05, "full_sync_interval": 0.2, "sweep_interval": 0.05}
    replicas = first, second = start(**busy), start(**busy)
    kept = first.hold(key="kept")
    dump = run("pg_dump", database, "--format=custom")
    lost = second.hold(memory=2048, key="lost")
    panel.add_server(node, memory=1024)
    first.sync()
    restored = Event()

    def keep_asking(api):
        statuses = set()
        while not restored.is_set():
            answers = api.reserve(memory=4096), api.try_availability(), api.anyone.get("/readyz")
            statuses |= {answer.status_code for answer in answers}
        return statuses

    with ThreadPoolExecutor() as threads:
        askers = [threads.submit(keep_asking, api) for api in replicas]
        try:
            if program == "roost":
                (roost.folder / "roost.dump").write_bytes(dump)
                roost.output("restore", "roost.dump", "--yes")
            else:
                run("pg_restore", database, "--clean", "--if-exists", script=dump)
        finally:
            restored.set()

    assert set().union(*(asker.result() for asker in askers)) <= {200, 409, 503}
    eventually(lambda: second.try_sync().status_code == 200)
    for api in replicas:
        assert (api.reservations(), api.memory_on(node)) == ([kept], (1024, 1024))
    assert ok(second.reserve(key="kept")) == kept
    assert first.hold(memory=2048, key="lost")["id"] != lost["id"]
    assert limited_by(second.reserve()) == ["memory"]


@pytest.mark.parametrize("protected", [True, False], ids=["guarded", "control"])
def test_half_a_restore_is_not_free_room(node, panel, database, start, monkeypatch, protected):
    if not protected:
        monkeypatch.setattr("app.db.engine._REQUIRE_WHOLE_SCHEMA", "SELECT")
    panel.add_server(node, memory=4096)
    api = start()
    dump = run("pg_dump", database, "--clean", "--if-exists")
    api.policy()  # The view in memory is now of another version than the dump's.
    halfway = dump.index(b"COPY public.servers ")

    psql(database, dump[:halfway])
    during = api.try_availability(memory=4096)
    psql(database, dump[halfway:])

    if protected:
        assert refusal(during) == (503, "database_unavailable")
    # Without the guard, what was read halfway is even kept, as its version is the right one.
    assert api.availability(memory=4096)["fits"] is not protected


def test_a_row_that_is_yet_to_be_restored_is_not_called_missing(node, database, start, replicas):
    api = start()
    hold, settings = api.hold(), replicas[0].settings
    key = with_database(database, lambda db: Keyring(db, settings).create(Role.STORE, "shop"))
    dump = run("pg_dump", database, "--clean", "--if-exists")
    tables_made = dump.index(b"COPY public.")

    psql(database, dump[:tables_made])
    answers = (
        api.confirm(hold, external_id="1042"),
        api.anyone.get("/v1/reservations", headers=bearer(key)),
        api.try_availability(),
    )
    psql(database, dump[tables_made:])

    assert {refusal(answer) for answer in answers} == {(503, "database_unavailable")}
    assert ok(api.confirm(hold, external_id="1042"))["status"] == "confirmed"


@pytest.mark.parametrize("key", ["ON CONSTRAINT nodes_pkey", "(id)"])
def test_a_restore_that_drops_a_key_during_a_transaction_is_an_outage(database, key):
    upsert = text(f"INSERT INTO nodes (id) VALUES (1) ON CONFLICT {key} DO NOTHING")

    async def write_as_the_restore_begins(engine):
        async with engine.transaction() as connection:
            psql(database, b"ALTER TABLE nodes DROP CONSTRAINT nodes_pkey CASCADE")
            await connection.execute(upsert)

    with pytest.raises(DatabaseUnavailable):
        with_database(database, write_as_the_restore_begins)


@pytest.mark.parametrize("protected", [True, False], ids=["guarded", "control"])
def test_in_a_deadlock_with_a_restore_roost_gives_way(database, monkeypatch, protected):
    if not protected:
        monkeypatch.delitem(OUTWAIT_ROOST, "PGOPTIONS")
    # Postgres looks for a deadlock only once, so a slow machine needs time to close the circle.
    database.sql(f"ALTER DATABASE {database.name} SET deadlock_timeout = '3s'")
    drop_link = b"ALTER TABLE nodes DROP CONSTRAINT nodes_location_id_fkey"
    waiting = "SELECT FROM pg_locks WHERE NOT granted"
    restores = []

    async def cross_the_restore(engine):
        async with engine.transaction() as connection:
            await connection.execute(text("SELECT FROM locations FOR UPDATE"))
            restores.append(threads.submit(psql, database, drop_link))
            await asyncio.to_thread(eventually, lambda: database.sql(waiting))
            await connection.execute(text("SELECT FROM nodes"))

    with ThreadPoolExecutor() as threads, suppress(Busy):
        with_database(database, cross_the_restore)

    assert (restores[0].exception() is None) == protected


def test_roosts_own_restore_wins_a_deadlock_without_a_superusers_setting(database, tmp_path):
    dump = tmp_path / "roost.dump"
    run("pg_dump", database, "--format=custom", f"--file={dump}")
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'nodes'::regclass"
    restores = []

    def restore():
        with dump.open("rb") as archive, unpacked(archive, dump.name) as script:
            asyncio.run(restore_backup(database.url, script))

    async def cross_the_restore(engine):
        async with engine.transaction() as connection:
            await connection.execute(text("SELECT FROM nodes"))
            restores.append(threads.submit(restore))
            await asyncio.to_thread(eventually, lambda: database.sql(waiting))
            await connection.execute(text("SELECT FROM locations"))

    with ThreadPoolExecutor() as threads, pytest.raises(Busy):
        with_database(database, cross_the_restore)

    assert restores[0].exception() is None
