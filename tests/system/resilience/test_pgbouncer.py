"""Behind a real PgBouncer in transaction mode, with fewer sessions than Roost has connections."""

import asyncio
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from app.db.embedded.account import hand_over
from app.db.embedded.locks import opened
from app.db.migrate import migrate
from benchmarks.ports import free_port
from tests.support.client import at_once, ok
from tests.support.database import with_database
from tests.support.processes import is_listening, outside_program
from tests.support.replica import eventually

SETTINGS = """
[databases]
* = host={host} user=roost
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@pytest.fixture
def database(empty):
    """An empty database, which replicas reach by way of PgBouncer."""
    program, port = outside_program("pgbouncer"), free_port()
    [host] = parse_qs(urlsplit(empty.url).query)["host"]
    # It refuses to be root, and only the cluster's owner can reach the cluster.
    owner = {"user": Path(host).stat().st_uid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder, opened(Path(host)) as cluster:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            SETTINGS.format(host=f"/proc/self/fd/{cluster}" if owner else host, port=port)
        )
        hand_over(Path(folder))
        with subprocess.Popen([program, settings], pass_fds=[cluster], **owner) as process:
            try:
                eventually(lambda: is_listening(port))
                yield SimpleNamespace(url=f"postgresql://roost@127.0.0.1:{port}/{empty.name}")
            finally:
                process.kill()


def test_two_replicas_sell_exactly_the_room_and_hand_over(node, panel, database, start):
    asyncio.run(migrate(database.url))
    replicas = start(), start()

    answers = at_once([partial(replicas[n % 2].reserve, key=f"k{n}") for n in range(24)])
    assert sorted(answer.status_code for answer in answers) == [201] * 4 + [409] * 20

    first, second = replicas
    paid, dropped, *_ = first.reservations()
    ok(second.confirm(paid, external_id="1042"))
    ok(first.cancel(dropped))
    server = panel.add_server(node, memory=1024, external_id="1042")
    second.sync()
    first.policy(defaults={"cpu_threads": 8})

    assert second.history(paid) == ["created", "confirmed", "fulfilled"]
    assert first.get(paid)["server_id"] == server.id
    assert second.memory_on(node) == (1024, 2048)
    for path in ("/v1/admin/stats", "/v1/admin/alerts", "/v1/admin/forecast", "/metrics"):
        assert first.admin.get(path).status_code == 200


def test_the_commands_work_through_it(node, roost):
    assert roost.output("sync") == "Read Pterodactyl: 1 node and 0 servers.\n"
    assert roost.output("expire") == "Expired 0 holds.\n"


def test_control_it_breaks_statements_that_stay_prepared(database, monkeypatch):
    async def claim_own_session(driver):
        return True

    async def use_every_session(engine):
        async def pause():
            async with engine.autocommit() as connection:
                await connection.exec_driver_sql("SELECT pg_sleep(0.02)")

        for _ in range(5):
            for outcome in await asyncio.gather(
                *(pause() for _ in range(6)), return_exceptions=True
            ):
                if outcome:
                    raise outcome

    with_database(database, use_every_session)
    monkeypatch.setattr("app.db.engine._has_own_session", claim_own_session)
    with pytest.raises(Exception, match="prepared statement"):
        with_database(database, use_every_session)


def test_backup_and_restore_leave_the_pools_sessions_as_they_were(node, roost, empty, start):
    asyncio.run(migrate(empty.url))
    api = start()
    kept = api.hold()

    assert "Postgres's own address" in roost.complaint("backup", "roost.dump")
    roost.output("backup", "roost.dump", database_url=empty.url)
    api.hold()
    roost.output("restore", "roost.dump", "--yes")

    assert [api.reservations() for _ in range(6)] == [[kept]] * 6  # Each session, in turn.
