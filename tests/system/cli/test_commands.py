"""The commands that run once."""

import hashlib
import re

import pytest

from app.demo.panel import SECRET_MARKER, SimulatedPanel
from app.errors import InvalidRequest
from app.keys.keyring import Keyring
from app.keys.roles import GATEWAY, Role
from app.settings import Settings
from tests.support.client import bearer, ok, refusal
from tests.support.database import with_database


def test_a_key_is_shown_once_stored_hashed_and_revoked_at_once(roost, node, start, database):
    api = start()

    made = roost.run("keys", "create", "--role", "viewer", "--client", "Night [b]shift")

    assert (made.returncode, made.stderr) == (0, "")
    assert re.fullmatch(r"roost_[0-9a-f]{48}\n", made.stdout)
    key = made.stdout.strip()
    assert key not in database.everything()
    assert hashlib.sha256(key.encode()).hexdigest() in database.everything()
    assert ok(api.anyone.get("/v1/admin/capacity", headers=bearer(key)))["locations"]
    assert refusal(api.anyone.post("/v1/admin/expire", headers=bearer(key))) == (403, "forbidden")

    assert "no such key" in roost.complaint("keys", "revoke", 2)
    assert roost.output("keys", "revoke", 1) == "Revoked key 1, the viewer key of Night [b]shift.\n"
    refused = api.anyone.get("/v1/admin/capacity", headers=bearer(key))
    assert refusal(refused) == (401, "unauthenticated")
    _, row = roost.output("keys", "list").splitlines()
    assert re.fullmatch(rf"1 +{key[:12]} +viewer +Night \[b\]shift( +[\d-]{{10}}){{2}} *", row)


def test_migrate_fills_an_empty_database(commands, empty, database):
    assert commands.output("migrate", database_url=empty.url) == "The database is up to date.\n"

    assert sorted(empty.everything().split()) == sorted(database.everything().split())


def test_sync_takes_another_panel_only_when_told_to_adopt_it(roost, node, panel, database):
    def mirrored():
        return [name for (name,) in database.sql("SELECT name FROM nodes ORDER BY id")]

    panel.add_server(node)
    first = roost.run("sync", panel_url=f"{panel.url}/api/application/")
    assert (first.stdout, first.stderr) == ("Read Pterodactyl: 1 node and 1 server.\n", "")
    assert SECRET_MARKER not in database.everything()

    with SimulatedPanel("pelican") as other:
        other.add_node(name="new-1")
        other.add_node(name="new-2")
        roost.settings |= {"panel_url": other.url, "panel_key": other.key}

        assert "roost sync --adopt" in roost.complaint("sync")
        assert mirrored() == [node.name]

        assert roost.output("sync", "--adopt") == "Read Pelican: 2 nodes and 0 servers.\n"
        assert mirrored() == ["new-1", "new-2"]


def test_a_command_that_misses_its_settings_makes_no_database(commands, tmp_path):
    (tmp_path / "policy.toml").write_text("[nodes.1]\ndrain = true")
    data_dir = commands.settings["data_dir"]

    for command in ("expire", "policy apply policy.toml", "keys list", "backup roost.dump"):
        assert f"there is none in {data_dir}" in commands.complaint(*command.split())

    assert [path.name for path in tmp_path.iterdir()] == ["policy.toml"]


def test_only_some_commands_fill_an_empty_database(commands, empty, tmp_path):
    (tmp_path / "policy.toml").write_text("[nodes.1]\ndrain = true")
    commands.settings["database_url"] = empty.url.replace("@/", ":hunter2@/")

    line = commands.complaint("keys", "create", "--role", "store", "--client", "shop")

    assert f"there is none in ROOST_DATABASE_URL (/{empty.name})" in line
    assert "hunter2" not in line
    assert "is a valid policy" in commands.output("policy", "check", "policy.toml")
    assert empty.everything() == ""


@pytest.mark.parametrize("client", [" ", "a" * 101, "two\nlines", f" {GATEWAY}"])
def test_a_key_needs_a_client_of_its_own(database, client):
    with pytest.raises(InvalidRequest, match="client"):
        with_database(database, lambda db: Keyring(db, Settings()).create(Role.STORE, client))

    assert database.sql("SELECT FROM api_keys") == []
