"""`roost backup`, `roost restore` and `roost keys revoke --all`."""

import asyncio
import os
import stat
import subprocess

import pytest

from app.db.backup import write_backup
from app.db.embedded import postgres_program
from app.db.restore import restore_backup, unpacked
from app.errors import SetupError
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.settings import Settings
from tests.support.catalog import catalog
from tests.support.client import bearer, limited_by
from tests.support.database import with_database
from tests.support.manual import blocks
from tests.support.releases import RELEASES, Release


def new_key(database):
    return with_database(database, lambda db: Keyring(db, Settings()).create(Role.STORE, "shop"))


def revoke(database, key):
    database.sql("UPDATE api_keys SET revoked_at = now() WHERE hint = $1", key[:12])


def works(api, key):
    return api.anyone.get("/v1/reservations", headers=bearer(key)).status_code == 200


def pg_dump(database, *options):
    return subprocess.check_output([postgres_program("pg_dump"), *options, database.url])


@pytest.fixture
def restore(tmp_path):
    def restore(database, content):
        (path := tmp_path / "given.dump").write_bytes(content)
        with path.open("rb") as archive, unpacked(archive, path.name) as script:
            asyncio.run(restore_backup(database.url, script))

    return restore


def test_the_manuals_backup_restores_under_a_running_service(roost, node):
    roost.settings |= {"database_url": None, "data_dir": roost.folder / "an awkward, long path"}
    backup, restore = (
        block.split()[1:]
        for block in blocks("docs/how-to/back-up.md", "sh")
        if block.startswith(("roost backup", "roost restore"))
    )
    service = roost.start("serve").wait_for()
    kept = service.api.hold(memory=1024, metadata={"note": "Łódź\t\\.\n"})
    roost.output(*backup)
    service.api.hold(memory=3072)

    roost.output(*restore, "--yes")

    assert stat.S_IMODE((roost.folder / backup[1]).stat().st_mode) == 0o600
    assert service.api.reservations() == [kept]
    assert service.api.hold(memory=3072)["status"] == "pending"
    assert limited_by(service.api.reserve()) == ["memory"]
    assert service.stop() == 0


def test_no_restore_revives_a_revoked_key(node, database, start, restore):
    api = start()
    good, leaked = new_key(database), new_key(database)
    older = pg_dump(database, "-Fc")
    leaked_later = new_key(database)
    newer = pg_dump(database, "-Fc")
    revoke(database, leaked)
    revoke(database, leaked_later)

    for backup in (older, newer):
        restore(database, backup)

        assert [works(api, key) for key in (good, leaked, leaked_later)] == [True, False, False]


def test_a_copy_for_staging_lists_its_keys_and_can_revoke_them_all(roost, database, empty):
    good, revoked = new_key(database), new_key(database)
    revoke(database, revoked)
    roost.output("backup", "roost.dump")
    roost.settings["database_url"] = empty.url

    listed = roost.output("restore", "roost.dump")

    assert (good[:12] in listed, revoked[:12] in listed) == (True, False)
    assert roost.output("keys", "revoke", "--all").startswith("Revoked 1 key.")
    assert empty.sql("SELECT FROM api_keys WHERE revoked_at IS NULL") == []


def test_a_restore_asks_first_and_reads_standard_input(roost, database):
    backup = pg_dump(database, "-Fc")
    new_key(database)
    environment = os.environ | {"ROOST_DATABASE_URL": database.url}

    def keys_left_by(*options):
        command = [roost.program, "restore", "-", *options]
        done = subprocess.run(command, input=backup, env=environment, cwd=roost.folder)
        return done.returncode, len(database.sql("SELECT FROM api_keys"))

    assert keys_left_by() == (1, 1)
    assert keys_left_by("--yes") == (0, 0)


def test_the_first_releases_dump_is_restored_over_a_newer_schema(database, empty, restore):
    Release(RELEASES[0]).restore(empty)
    holds = "SELECT id, status, memory FROM reservations ORDER BY id"
    current = catalog(database), database.sql("TABLE alembic_version")

    restore(database, pg_dump(empty, "-Fc"))

    assert database.sql(holds) == empty.sql(holds) != []
    assert (catalog(database), database.sql("TABLE alembic_version")) == current


def test_a_bad_file_changes_nothing(database, empty, restore):
    empty.sql("CREATE TABLE servers AS SELECT 1 AS id")
    files = {
        "as a backup": [b"", pg_dump(database), pg_dump(database, "-Fc")[:-20]],
        "not a backup of a Roost": [pg_dump(empty, "-Fc"), pg_dump(database, "-Fc", "-s")],
        "lacks the table rules": [pg_dump(database, "-Fc", "--exclude-table=rules")],
    }
    [(revision,)] = database.sql("TABLE alembic_version")
    database.sql("UPDATE alembic_version SET version_num = '9999'")
    files["The backup has schema 9999"] = [pg_dump(database, "-Fc")]
    database.sql("UPDATE alembic_version SET version_num = $1", revision)
    new_key(database)
    before = database.everything()

    for complaint, contents in files.items():
        for content in contents:
            with pytest.raises(SetupError, match=complaint):
                restore(database, content)

    assert database.everything() == before


def test_another_programs_tables_are_not_replaced(database, empty, restore):
    empty.sql("CREATE TABLE servers AS SELECT 1 AS id")

    with pytest.raises(SetupError, match="is not Roost's"):
        restore(empty, pg_dump(database, "-Fc"))

    assert empty.everything() == "(1)"


@pytest.mark.parametrize(
    "url", ["postgresql://roost:hunter%402@/roost", "postgresql:///roost?password=hunter%402"]
)
def test_a_failed_backup_keeps_the_older_one_and_shows_no_password(tmp_path, monkeypatch, url):
    program, seen, folder = tmp_path / "pg_dump", tmp_path / "seen", tmp_path / "backups"
    program.write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$*" "$PGPASSWORD" >{seen}\n'
        "echo half; echo 'the disk is full' >&2; exit 1"
    )
    program.chmod(0o700)
    monkeypatch.setattr("app.db.backup.client_program", lambda *_: program)
    folder.mkdir()
    (older := folder / "roost.dump").write_text("older")

    with pytest.raises(SetupError, match="the disk is full"):
        write_backup(url, 15, older)

    arguments, password = seen.read_text().splitlines()
    assert ("hunter" in arguments, password) == (False, "hunter@2")
    assert (list(folder.iterdir()), older.read_text()) == ([older], "older")
