"""The shipped units, with this checkout's paths in place of a host's."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from app.cli.serving import SHUTDOWN_SECONDS
from tests.support.processes import ROOST
from tests.support.web_servers import DEPLOY


@pytest.fixture
def units(tmp_path):
    units = {}
    for path in (DEPLOY / "systemd").iterdir():
        text = path.read_text().replace("/opt/roost/venv/bin/roost", str(ROOST))
        units[path.name] = text.replace("/var/lib/roost-backups", str(tmp_path))
        (tmp_path / path.name).write_text(units[path.name])
    return units


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="the units' check needs systemd")
def test_systemd_finds_nothing_wrong(units, tmp_path):
    command = ["systemd-analyze", "verify", *(tmp_path / name for name in units)]

    done = subprocess.run(command, capture_output=True, text=True)

    # It only warns of a key that it does not know, and may warn of the machine's own units too.
    assert (done.returncode, "roost" in done.stdout + done.stderr) == (0, False), done.stderr


def test_a_stop_has_time_to_finish_its_requests(units):
    assert int(re.search(r"TimeoutStopSec=(\d+)", units["roost.service"])[1]) > SHUTDOWN_SECONDS


def test_the_nightly_backup_restores_and_old_ones_go(
    units, panel, start, roost, database, tmp_path
):
    panel.add_node()
    api = start()
    kept = api.hold()
    (old := tmp_path / "roost-2001-01-01.dump").touch()
    os.utime(old, (0, 0))
    (tmp_path / ".env").write_text(f"ROOST_DATABASE_URL='{database.url}'")

    for line in re.findall(r"(?m)^ExecStart=(.+)", units["roost-backup.service"]):
        command = shlex.split(line.replace("$$", "$").replace("%%", "%"))
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    [backup] = tmp_path.glob("roost-20??-??-??.dump")
    api.hold()
    roost.output("restore", backup, "--yes")
    assert (backup != old, api.reservations()) == (True, [kept])
