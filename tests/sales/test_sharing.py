"""Requests share reads and transactions, but never one that looked before they came."""

import asyncio
from datetime import datetime, timedelta
from random import Random
from threading import Event

from app.db.shared_reads import SharedReads
from app.reservations import books, views
from app.reservations.deadlines import Deadlines, merged, split_at
from app.reservations.desk import Desk
from tests.support.client import at_once
from tests.support.replica import eventually


def test_a_read_that_is_under_way_is_not_shared_but_the_next_is():
    reads = []

    async def read(key):
        reads.append(key)
        number = len(reads)
        await asyncio.sleep(0.01)
        if number == 3:
            raise OSError
        return number

    async def ask():
        shared = SharedReads(read)
        early = [shared.get("eu"), shared.get("eu")]
        await asyncio.sleep(0)
        gone, *late = (shared.get("eu") for _ in range(3))
        gone.cancel()
        answers = await asyncio.gather(*early, *late)
        failed = await asyncio.gather(shared.get("eu"), shared.get("eu"), return_exceptions=True)
        return [*answers, *map(type, failed), await shared.get("eu")]

    assert asyncio.run(ask()) == [1, 1, 2, 2, OSError, OSError, 4]


def test_a_hold_is_not_decided_by_a_clock_read_before_it_came(panel, start, monkeypatch):
    panel.add_node()
    api, clock_was_read, queued = start(), Event(), Event()
    read, enqueue = books.read_locations, Desk._enqueue

    async def read_then_wait(*arguments):
        found = await read(*arguments)
        clock_was_read.set()
        await asyncio.to_thread(queued.wait, 20)
        return found

    def enqueue_and_tell(*arguments):
        if clock_was_read.is_set():
            queued.set()
        return enqueue(*arguments)

    monkeypatch.setattr(books, "read_locations", read_then_wait)
    monkeypatch.setattr(Desk, "_enqueue", enqueue_and_tell)

    first, second = at_once([api.hold, lambda: clock_was_read.wait(20) and api.hold()])

    assert second["created_at"] > first["created_at"]


def test_deadlines_come_out_in_order_and_old_heaps_stay_whole():
    random, epoch = Random(7), datetime.fromisoformat("2026-01-01T00:00:00Z")
    times = {str(n): epoch + timedelta(seconds=n) for n in random.sample(range(5000), 5000)}
    heap = None
    for name, at in times.items():
        heap = merged(heap, Deadlines(at, name))

    due, rest = split_at(heap, epoch + timedelta(seconds=99))

    assert (due, rest.size) == ([str(n) for n in range(100)], 4900)
    assert split_at(heap, max(times.values())) == (sorted(times, key=int), None)


def test_a_deadline_survives_the_clearing_out_of_others(panel, start, monkeypatch):
    monkeypatch.setattr("app.reservations.view.SPARE_DEADLINES", 0)
    node = panel.add_node()
    api = start()
    api.hold(ttl_seconds=2)
    for _ in range(6):
        api.cancel(api.hold())

    eventually(lambda: api.memory_on(node) == (0, 0))


def test_holds_are_put_at_risk_oldest_first(panel, start):
    node = panel.add_node()
    api = start()
    ids = [api.hold()["id"] for _ in range(8)]

    node.maintenance_mode = True
    api.sync()

    assert [event["reservation_id"] for event in api.events(type="reservation.at_risk")] == ids


def test_a_reader_whom_a_writer_overtakes_reads_only_what_changed(panel, start, monkeypatch):
    node = panel.add_node()
    api, other = start(), start()
    api.hold()
    read, overtakers = views.read_locations, [api.hold]

    async def read_then_be_overtaken(*arguments):
        found = await read(*arguments)
        if overtakers:
            await asyncio.to_thread(overtakers.pop())
        return found

    other.hold()
    monkeypatch.setattr(views, "read_locations", read_then_be_overtaken)
    monkeypatch.delattr(views.Views, "_read_whole")

    assert api.try_availability().status_code == 200
    assert api.memory_on(node) == (0, 3072)
