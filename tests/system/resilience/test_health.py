"""Whenever Roost cannot sell, or a job is not running, `/readyz`, metrics and `doctor` say so."""

import asyncio
import os
import subprocess
import sys

import pytest

from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.monitoring.service_checks import examine_service
from app.settings import Settings
from tests.support.client import bearer, ok, refusal
from tests.support.database import run_sql, with_database
from tests.support.prometheus import samples
from tests.support.replica import eventually


def causes_in_metrics(api, key=None):
    found = samples(api.admin.get("/metrics", headers=bearer(key) if key else {}).text)
    return {name[1] for name, value in found.items() if name[0] == "roost_problem" and value}


def failed_checks(database):
    findings = with_database(database, lambda engine: examine_service(engine, Settings()))
    return " ".join(finding.detail for finding in findings if finding.status == "failed")


def is_well(api):
    return api.anyone.get("/readyz").json()["status"] == "ok"


def test_a_read_only_database_is_named_and_sales_resume_by_themselves(node, start, database, roost):
    def set_read_only(value):
        change = f"ALTER DATABASE {database.name} SET default_transaction_read_only = {value}"
        run_sql(database.cluster.url, change)

    api = start()
    hold = api.hold()
    set_read_only("on")
    database.refuse_connections()  # Only new sessions have the setting.
    database.refuse_connections(False)

    eventually(lambda: api.anyone.get("/readyz").json().get("cause") == "database_read_only")
    assert "read-only" in api.reserve().json()["detail"]
    assert eventually(lambda: causes_in_metrics(api)) == {"database_read_only"}
    assert api.get(hold) == hold
    doctor = roost.run("doctor")
    assert (doctor.returncode, "read-only" in doctor.stdout) == (1, True)

    set_read_only("off")
    eventually(lambda: is_well(api))
    assert [api.reserve(memory=1).status_code for _ in range(3)] == [201] * 3


def test_a_disk_that_is_full_only_for_sales_is_named(node, start, database, monkeypatch):
    api = start()
    database.sql(
        "CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN RAISE disk_full; END'"
    )
    database.sql(
        "CREATE TRIGGER no_space BEFORE INSERT ON reservations EXECUTE FUNCTION no_space()"
    )

    assert refusal(api.reserve()) == (503, "database_unavailable")

    ready = api.anyone.get("/readyz")
    assert (ready.status_code, ready.json()["cause"]) == (503, "database_disk_full")
    assert causes_in_metrics(api) == {"database_disk_full"}
    eventually(lambda: "disk is full" in failed_checks(database))

    database.sql("DROP TRIGGER no_space ON reservations")
    monkeypatch.setattr("app.db.engine.RECENT_SECONDS", 0)
    assert is_well(api)
    eventually(lambda: not failed_checks(database))


def test_a_stored_key_can_still_scrape_why_the_database_is_away(node, start, database, monkeypatch):
    monkeypatch.setattr("app.keys.keyring.TRUST_SECONDS", 0)
    api = start()
    key, revoked = (
        with_database(database, lambda engine: Keyring(engine, Settings()).create(Role.VIEWER, "p"))
        for _ in range(2)
    )
    assert causes_in_metrics(api, key) == causes_in_metrics(api, revoked) == set()
    with_database(database, lambda engine: Keyring(engine, Settings()).revoke(revoked))
    assert api.anyone.get("/metrics", headers=bearer(revoked)).status_code == 401

    database.refuse_connections()
    try:
        assert causes_in_metrics(api, key) == {"database_unreachable"}
        assert api.anyone.get("/metrics", headers=bearer(revoked)).status_code == 503
    finally:
        database.refuse_connections(False)


@pytest.mark.parametrize("fault", [ZeroDivisionError, asyncio.CancelledError])
def test_a_job_that_fails_is_named_by_every_process_and_restarted(
    node, start, database, monkeypatch, fault
):
    async def review_alerts(*_):
        if is_broken:
            raise fault("a secret")

    is_broken, sound = True, start()
    monkeypatch.setattr("app.monitoring.alerts.review_alerts", review_alerts)
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 0.05)
    monkeypatch.setattr("app.monitoring.health.SHARE_SECONDS", 0.05)
    broken = start()

    for api in (broken, sound):
        eventually(lambda api=api: not is_well(api))
        [problem] = ok(api.anyone.get("/readyz"))["problems"]
        assert (problem["cause"], problem["job"]) == ("job_failing", "alerts")
        assert "secret" not in problem["detail"]
        assert samples(api.admin.get("/metrics").text)["roost_job_up", "alerts"] == 0
    assert f"`alerts` fails with {fault.__name__}" in failed_checks(database)

    is_broken = False
    eventually(lambda: is_well(broken) and is_well(sound))


def test_a_sync_that_keeps_crashing_shows_and_comes_back(node, start, monkeypatch):
    with monkeypatch.context() as patch:
        api = start(sync_interval=0.05)
        patch.setattr("app.sync.mirror_writer.MirrorWriter.state", None)
        [problem] = eventually(lambda: ok(api.anyone.get("/readyz"))["problems"])
        assert problem["job"] == "sync"

    monkeypatch.setattr("app.background.STEADY_SECONDS", 0.1)
    eventually(lambda: is_well(api))
    assert api.sync()["nodes"] == 1


LOGGING = """
import logging, os, structlog
from app.logs import configure_logging
configure_logging()
for _ in range(3000):
    structlog.get_logger().error("The panel failed.")
logging.getLogger("uvicorn").error("So did a request.")
os.dup2(1, 2)
structlog.get_logger().info("There is room again.")
"""


@pytest.mark.parametrize("log", ["a full disk", "a closed pipe", "a pipe that nobody reads"])
def test_logging_never_fails_or_holds_up_its_caller(log):
    reader, writer = os.pipe()
    with open(reader) as unread, open(writer, "w") as pipe, open("/dev/full", "w") as full:  # noqa: PTH123
        if log == "a closed pipe":
            unread.close()
        stderr = full if log == "a full disk" else pipe
        command = [sys.executable, "-c", LOGGING]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, timeout=60, text=True)

    lost, last = done.stdout.split("\n")[1:-1]
    assert (done.returncode, "lines could not be written" in lost) == (0, True)
    assert "There is room again." in last
