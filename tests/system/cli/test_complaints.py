"""A mistake in the set-up gets one line that names the setting, and gives away no secret."""

import socket

import pytest

from app.cli.serving import bind
from app.errors import SetupError

PASSWORD = "hunter2-secret"


def test_missing_settings(commands):
    line = commands.complaint("serve", "--port", 0)

    assert "ROOST_PANEL_URL and ROOST_PANEL_KEY are not set" in line
    assert "roost demo" in line
    assert not commands.settings["data_dir"].exists()


def test_a_malformed_setting(roost):
    line = roost.complaint("serve", "--port", 0, admin_key=PASSWORD)

    assert line.startswith("roost: ROOST_ADMIN_KEY must be 24 characters or more")
    assert PASSWORD not in line


def test_a_complaint_that_quotes_a_file_is_still_one_plain_line(commands, tmp_path):
    (tmp_path / "policy.toml").write_text(r'"two\nlines\u001b" = 1')

    line = commands.complaint("policy", "check", "policy.toml")

    assert r"two\nlines\x1b: is not a known field" in line


def test_a_wrong_panel_address(roost, panel, closed_port):
    nobody = roost.complaint("sync", panel_url=f"http://127.0.0.1:{closed_port}")
    wrong_path = roost.complaint("sync", panel_url=f"{panel.url}/admin")

    assert f"Cannot connect to the panel at 127.0.0.1:{closed_port}" in nobody
    assert "ROOST_PANEL_URL" in nobody
    assert "not at ROOST_PANEL_URL" in wrong_path
    assert panel.key not in nobody + wrong_path


def test_a_panel_key_that_is_wrong_or_lacks_a_permission(roost, panel, node):
    narrow = panel.add_key(read=["locations", "nodes", "servers"])

    wrong = roost.complaint("sync", panel_key=PASSWORD)
    lacking = roost.complaint("sync", panel_key=narrow)

    assert "rejects ROOST_PANEL_KEY" in wrong
    assert PASSWORD not in wrong
    assert "Read permission on Allocations" in lacking
    assert narrow not in lacking


def test_an_unreachable_database(roost, closed_port):
    url = f"postgresql://roost:{PASSWORD}@127.0.0.1:{closed_port}/roost"

    line = roost.complaint("serve", "--port", 0, database_url=url)

    assert "Cannot reach the database" in line
    assert "ROOST_DATABASE_URL" in line
    assert PASSWORD not in line


def test_a_database_that_does_not_exist(roost, database):
    url = database.url.replace(f"@/{database.name}", f":{PASSWORD}@/absent")

    line = roost.complaint("migrate", database_url=url)

    assert "ROOST_DATABASE_URL does not exist" in line
    assert PASSWORD not in line


def test_a_port_in_use(roost):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        line = roost.complaint("serve", "--port", port)

    assert f"Cannot listen on 127.0.0.1:{port}" in line
    assert "--port" in line


def test_a_port_claimed_by_a_roost_that_is_still_starting():
    with bind("127.0.0.1", 0) as starting, pytest.raises(SetupError, match="Cannot listen"):
        bind(*starting.getsockname()).close()
