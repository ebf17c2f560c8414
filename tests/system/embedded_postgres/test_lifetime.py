import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from app.db.embedded import embedded_cluster, postgres_program, throwaway_cluster
from app.db.embedded.address import SOCKET, is_listening
from app.db.embedded.cluster import Cluster

STARTED_AT = "SELECT pg_postmaster_start_time()"


def is_up(data_dir):
    return is_listening(Cluster(data_dir).folder)


def postmaster(folder):
    return int((folder / "postmaster.pid").read_text().split()[0])


def host(url):
    return Path(parse_qs(urlsplit(url).query)["host"][0])


def is_alive(pid):
    """A zombie has no working folder, and nor has a process that is gone."""
    return Path(f"/proc/{pid}/cwd").exists()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_data_survives_a_clean_stop(data_dir, sql):
    with embedded_cluster(data_dir) as url:
        sql(url, "INSERT INTO holds VALUES ('kept')")

    control = subprocess.check_output(
        [postgres_program("pg_controldata"), Cluster(data_dir).folder], env={"LC_ALL": "C"}
    )
    assert b" shut down\n" in control
    with embedded_cluster(data_dir) as url:
        assert sql(url, "TABLE holds") == "kept"


def test_a_command_joins_the_running_cluster_and_leaves_it_running(data_dir, start_roost, sql):
    served = start_roost(data_dir).says()

    with embedded_cluster(data_dir) as url:
        started_at = sql(url, STARTED_AT)

    assert sql(served, STARTED_AT) == started_at


def test_the_last_one_out_stops_it_even_if_another_started_it(data_dir, start_roost, sql):
    first = start_roost(data_dir)
    first.says()

    with embedded_cluster(data_dir) as url:
        assert first.leave() == 0
        assert sql(url, "SELECT 1") == "1"

    assert not is_up(data_dir)


def test_a_failing_command_keeps_its_own_error_and_stops_the_cluster(data_dir):
    with pytest.raises(ConnectionError), embedded_cluster(data_dir):
        raise ConnectionError

    assert not is_up(data_dir)


def test_four_that_arrive_and_leave_together_share_one_new_cluster(tmp_path, start_roost, sql):
    crowd = [start_roost(tmp_path) for _ in range(4)]

    assert len({sql(roost.says(), STARTED_AT) for roost in crowd}) == 1

    for roost in crowd:
        roost.stdin.close()
    assert [roost.wait() for roost in crowd] == [0, 0, 0, 0]
    assert not is_up(tmp_path)


def test_a_kill_during_initdb_does_not_spoil_the_folder(tmp_path, start_roost, sql):
    roost = start_roost(tmp_path)
    assert eventually((tmp_path / "postgres/draft/PG_VERSION").exists)
    roost.kill()

    with embedded_cluster(tmp_path, durable=False) as url:
        assert sql(url, "SELECT current_database()") == "roost"


def test_postgres_is_rejoined_after_roost_is_killed(data_dir, start_roost, sql):
    roost = start_roost(data_dir)
    started_at = sql(roost.says(), f"INSERT INTO holds VALUES ('kept'); {STARTED_AT}")
    roost.kill()
    roost.wait()

    with embedded_cluster(data_dir) as url:
        assert sql(url, "TABLE holds") == "kept"
        assert sql(url, STARTED_AT) == started_at

    assert not is_up(data_dir)


@pytest.mark.parametrize("pid_is_now", ["a zombie", "another program"])
def test_data_survives_killing_roost_and_postgres(data_dir, start_roost, sql, pid_is_now):
    folder = Cluster(data_dir).folder
    roost = start_roost(data_dir)
    sql(roost.says(), "INSERT INTO holds VALUES ('kept')")
    pid = postmaster(folder)
    roost.kill()
    roost.wait()
    os.kill(pid, signal.SIGKILL)
    assert eventually(lambda: not is_up(data_dir))

    # Postgres takes any process of its own user for a rival.
    program = "true" if pid_is_now == "a zombie" else "cat"
    with subprocess.Popen([program], stdin=subprocess.PIPE, user=folder.stat().st_uid) as heir:
        for stale in (folder / "postmaster.pid", folder / f"{SOCKET}.lock"):
            stale.write_text(stale.read_text().replace(str(pid), str(heir.pid), 1))

        with embedded_cluster(data_dir) as url:
            assert sql(url, "TABLE holds") == "kept"

    assert heir.returncode == 0


def test_ctrl_c_leaves_postgres_up_while_roost_drains(data_dir, start_roost, sql):
    roost = start_roost(data_dir)
    url = roost.says()

    os.killpg(roost.pid, signal.SIGINT)

    assert sql(url, "SELECT 1") == "1"
    assert roost.leave() == 0
    assert not is_up(data_dir)


def test_only_a_killed_roosts_short_link_is_cleared_away(data_dir, start_roost, sql):
    too_long = data_dir.rename(data_dir.with_name("long" * 50))
    killed, living = start_roost(too_long), start_roost(too_long)
    abandoned, in_use = killed.says(), living.says()
    killed.kill()
    killed.wait()

    with embedded_cluster(too_long):
        assert not host(abandoned).parent.exists()
        assert sql(in_use, "SELECT 1") == "1"


def test_a_data_folder_that_is_made_again_starts_empty(data_dir, sql):
    with embedded_cluster(data_dir) as url:
        assert sql(url, "SELECT to_regclass('holds')") == "holds"
    shutil.rmtree(data_dir)

    with embedded_cluster(data_dir, durable=False) as url:
        assert sql(url, "SELECT to_regclass('holds')") == ""


@pytest.mark.parametrize(("options", "fsync"), [({}, "on"), ({"durable": False}, "off")])
def test_a_throwaway_cluster_is_removed_on_exit(sql, options, fsync):
    with throwaway_cluster(**options) as url:
        folder = host(url).resolve()
        sql(url, "CREATE DATABASE another")
        assert sql(url, "SHOW fsync") == fsync

    assert not folder.parents[1].exists()


def test_a_throwaway_cluster_does_not_outlive_its_killed_owner(start_roost):
    roost = start_roost()
    folder = host(roost.says()).resolve()
    pid = postmaster(folder)

    os.killpg(roost.pid, signal.SIGKILL)

    assert eventually(lambda: not folder.parents[1].exists())
    assert eventually(lambda: not is_alive(pid))
