"""No step of the database's clock makes old figures look fresh, or leaves Roost blind."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from app.sync.clock import ClockSetBack, ClockWatch
from tests.support.client import limited_by, ok, refusal
from tests.support.replica import eventually

TIME_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = 'public' AND data_type = 'timestamp with time zone'
"""


def set_clock_back(database, seconds, only=None):
    """To Roost that is the same as every stored time moving forward."""
    shifts = "".join(
        f"UPDATE {table} SET {column} = {column} + interval '{seconds} seconds';"
        for table, column in database.sql(TIME_COLUMNS)
        if only in (None, table)
    )
    database.sql(f"DO $$ BEGIN {shifts} END $$")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


@pytest.mark.parametrize("only", [None, "servers", "panel_state"])
def test_changes_in_the_panel_are_seen_at_the_next_poll(panel, node, start, database, only):
    grown = panel.add_server(node, memory=1024)
    api = start()

    set_clock_back(database, 120, only)
    grown.memory = 2048
    panel.add_server(node, memory=2048)
    api.poll()

    eventually(lambda: api.node(node)["server_count"] == 2 and api.reserve().status_code != 503)
    assert api.memory_on(node) == (4096, 0)
    assert limited_by(api.reserve()) == ["memory"]


def test_figures_from_before_the_step_are_not_sold_on(panel, node, start, database):
    api = start()
    panel.stop()

    set_clock_back(database, 120)

    assert refusal(api.reserve()) == (503, "panel_unavailable")
    eventually(lambda: database.sql("SELECT FROM panel_state WHERE polled_at < now()"))
    assert refusal(api.reserve()) == (503, "panel_unavailable")
    assert ok(api.anyone.get("/readyz"))["status"] == "degraded"


def test_a_step_too_small_to_show_in_any_stored_time_is_noticed(
    panel, node, start, database, monkeypatch
):
    api = start()
    panel.stop()
    database.age_mirror(3500)
    api.hold()

    ahead = SimpleNamespace(monotonic=lambda: time.monotonic() + 120)
    monkeypatch.setattr("app.sync.leader.time", ahead)
    monkeypatch.setattr("app.sync.clock.time", ahead)

    eventually(lambda: api.try_availability().status_code == 503)


def test_nothing_stays_put_off(node, start, database):
    api = start(panel_budget=60)
    hold = api.hold()
    ok(api.admin.put(f"/v1/admin/nodes/{node.id}/load", json={"cpu": 99}))
    database.sql("UPDATE sync_lease SET paused_until = now()")
    database.sql(
        "INSERT INTO claims (owner, location_id, node_id, allocations, creates, settle_at)"
        " VALUES ('call_1', '1', 1, '[]', true, now() + interval '40 seconds')"
    )
    database.sql("INSERT INTO outbox VALUES ('webhook', 1, 0, now(), now() + interval '3 days')")
    database.sql("INSERT INTO node_failures (node_id, at) VALUES (1, now())")
    database.sql(
        "INSERT INTO panel_requests (at, purpose)"
        " SELECT now(), 'routine_poll' FROM generate_series(1, 60)"
    )

    set_clock_back(database, 365 * 86400)
    api.sync()

    assert api.node(node)["load"] == {}
    assert api.get(hold)["status"] == "pending"
    assert database.sql(
        """
        SELECT FROM reservations, claims, outbox, node_failures
        WHERE settle_at < now() + interval '1 minute'
            AND reservations.expires_at < now() + interval '9 days'
            AND due_at < now() AND at < now()
        """
    )


def test_the_lease_of_a_dead_reader_runs_out_in_its_usual_time(node, start, database, monkeypatch):
    monkeypatch.setattr("app.sync.lease.TERM", timedelta(seconds=0.2))
    database.sql("UPDATE sync_lease SET epoch = 'dead', expires_at = now() + interval '1 hour'")

    assert start().hold()["node_id"] == node.id


def test_a_slow_answer_is_no_step_and_hides_none():
    watch, now = ClockWatch(database=None), datetime.now(UTC)
    assert not watch.compare(now, time.monotonic())

    assert not watch.compare(now - timedelta(seconds=30), time.monotonic() - 30)
    with pytest.raises(ClockSetBack):
        watch.compare(now - timedelta(seconds=20), time.monotonic())
    assert watch.compare(now + timedelta(seconds=20), time.monotonic())
