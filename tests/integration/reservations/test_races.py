"""Two replicas on one database. Each race is run twice: as shipped, and without its protection.

A transaction that has decided to sell waits a moment for a rival to do the same, so that the
unprotected run loses every time.
"""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier, BrokenBarrierError, Event

import pytest

from tests.support import seams
from tests.support.client import at_once, ok, refusal
from tests.support.replica import eventually

with_and_without = pytest.mark.parametrize("protected", [True, False], ids=["locked", "control"])


@pytest.fixture
def race(monkeypatch):
    rivals = Barrier(2, timeout=1.5)

    async def linger(work):
        if any(hold.created_at == work.now for hold in work.prefetched.saved.values()):
            with suppress(BrokenBarrierError):
                await asyncio.to_thread(rivals.wait)

    seams.before_write(monkeypatch, linger)


@pytest.fixture
def locks(protected, monkeypatch, database):
    if not protected:
        seams.remove_location_locks(monkeypatch)
        for table in ("held_ports", "idempotency_keys", "location_changes"):
            database.allow_duplicates_in(table)


@pytest.fixture
def paused_confirm(monkeypatch):
    """Stops a confirm after it has decided and before it writes, until `resume` is set."""
    decided, resume = Event(), Event()

    async def wait(work):
        if any(hold.paid_at == work.now for hold in work.prefetched.saved.values()):
            decided.set()
            await asyncio.to_thread(resume.wait)

    seams.before_write(monkeypatch, wait)
    yield decided, resume
    resume.set()


def waits_for_a_lock(database):
    waiting = "SELECT FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"
    return bool(database.sql(waiting, database.name))


@with_and_without
def test_120_buyers_share_room_for_20(race, locks, protected, panel, start):
    for _ in range(4):
        panel.add_node(memory=5 * 1024, ports=120)
    replicas = start(), start()

    answers = at_once([replicas[buyer % 2].reserve for buyer in range(120)])

    outcomes = Counter(answer.json().get("code", "held") for answer in answers)
    if not protected:
        assert outcomes["held"] > 20
        return
    assert outcomes == {"held": 20, "no_capacity": 100}
    assert len({hold["allocations"][0]["id"] for hold in replicas[0].reservations()}) == 20
    for api in replicas:
        assert [node["reserved"]["memory"] for node in api.nodes()] == [5 * 1024] * 4


@with_and_without
def test_40_clicks_with_one_key_make_one_hold(race, locks, protected, panel, start):
    panel.add_node()
    replicas = start(), start()

    answers = at_once([partial(replicas[click % 2].reserve, key="k") for click in range(40)])

    holds = replicas[0].reservations()
    if not protected:
        assert len(holds) > 1
        return
    assert Counter(answer.status_code for answer in answers) == {201: 1, 200: 39}
    assert {answer.json()["id"] for answer in answers} == {hold["id"] for hold in holds}


@with_and_without
def test_a_confirm_racing_its_deadline_never_oversells(
    locks, paused_confirm, protected, panel, start, database
):
    panel.add_node(memory=1024)
    first, second = start(), start()
    decided, resume = paused_confirm
    hold = first.hold(ttl_seconds=2)

    with ThreadPoolExecutor() as threads:
        confirm = threads.submit(first.confirm, hold, external_id="1")
        assert decided.wait(10)
        eventually(lambda: second.get(hold)["status"] == "expired")
        rival = threads.submit(second.reserve)
        eventually(lambda: rival.done() or waits_for_a_lock(database))
        resume.set()

    assert ok(confirm.result())["status"] == "confirmed"
    [(sold,)] = database.sql("SELECT sum(memory) FROM reservations WHERE status <> 'expired'")
    assert (rival.result().status_code, sold) == ((409, 1024) if protected else (201, 2048))


@with_and_without
def test_a_server_that_appears_during_its_confirm_is_counted_once(
    locks, paused_confirm, protected, panel, start, database, monkeypatch
):
    if not protected:
        seams.remove_external_id_locks(monkeypatch)
    panel.add_node()
    far = panel.add_node(location=panel.add_location("us"))
    api = start()
    decided, resume = paused_confirm
    hold = api.hold()

    with ThreadPoolExecutor() as threads:
        threads.submit(api.confirm, hold, external_id="1")
        assert decided.wait(10)
        panel.add_server(far, external_id="1")
        poll = threads.submit(api.poll)
        eventually(lambda: poll.done() or waits_for_a_lock(database))
        resume.set()

    assert api.get(hold)["status"] == ("fulfilled" if protected else "confirmed")


@pytest.mark.parametrize("constrained", [True, False], ids=["constrained", "control"])
def test_one_external_id_or_key_in_two_locations_at_once(race, constrained, panel, start, database):
    for name in ("eu", "us"):
        panel.add_node(location=panel.add_location(name))
    api = start()
    if not constrained:
        database.sql("DROP INDEX reservations_one_live_external_id")
        database.allow_duplicates_in("idempotency_keys")

    def outcomes(**shared):
        answers = at_once([partial(api.reserve, location=name, **shared) for name in ("eu", "us")])
        return Counter(answer.json().get("code", "held") for answer in answers)

    by_id, by_key = outcomes(external_id="1"), outcomes(key="k")

    if constrained:
        assert by_id == {"held": 1, "external_id_in_use": 1}
        assert by_key == {"held": 1, "idempotency_key_reused": 1}
    else:
        assert by_id == by_key == {"held": 2}


def test_one_commands_failure_is_not_shared_by_its_transaction(panel, start, database):
    panel.add_node()
    api = start()
    database.sql("ALTER TABLE reservations ADD CHECK (memory <> 13)")

    answers = at_once([partial(api.reserve, memory=memory) for memory in range(5, 21)])

    assert Counter(answer.status_code for answer in answers) == {201: 15, 500: 1}
    assert sum(node["reserved"]["memory"] for node in api.nodes()) == sum(range(5, 21)) - 13


def test_a_frozen_lock_holder_stops_one_location_and_is_then_evicted(
    paused_confirm, panel, start, database, monkeypatch
):
    for name in ("eu", "us"):
        panel.add_node(location=panel.add_location(name))
    first, second = start(), start()
    decided, resume = paused_confirm
    monkeypatch.setattr("app.db.engine.FROZEN_SECONDS", 4)  # within one lock timeout
    hold = first.hold()

    with ThreadPoolExecutor() as threads:
        confirm = threads.submit(first.confirm, hold, external_id="1")
        assert decided.wait(10)
        second.hold(location="us")
        assert second.availability()["has_capacity"]
        blocked = second.reserve()
        second.hold()
        resume.set()

    assert refusal(blocked) == (503, "busy")
    assert blocked.headers["Retry-After"]
    assert refusal(confirm.result()) == (503, "database_unavailable")
    assert first.get(hold) == hold
