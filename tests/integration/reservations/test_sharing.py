"""Requests share reads and transactions, but never one that looked before they came."""

import asyncio
from contextlib import asynccontextmanager
from threading import Event

from app.db.engine import Database
from app.db.shared_reads import SharedReads
from app.reservations import view_cache
from app.reservations.writer import Writer
from tests.support.client import at_once, ok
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
    read, enqueue = view_cache.read_locations, Writer._enqueue

    async def read_then_wait(*arguments):
        found = await read(*arguments)
        clock_was_read.set()
        await asyncio.to_thread(queued.wait, 20)
        return found

    def enqueue_and_tell(*arguments):
        if clock_was_read.is_set():
            queued.set()
        return enqueue(*arguments)

    monkeypatch.setattr(view_cache, "read_locations", read_then_wait)
    monkeypatch.setattr(Writer, "_enqueue", enqueue_and_tell)

    first, second = at_once([api.hold, lambda: clock_was_read.wait(20) and api.hold()])

    assert second["created_at"] > first["created_at"]


def test_a_hold_lapses_on_time_for_its_writer_and_for_another_replica(panel, start):
    node = panel.add_node()
    writer, reader = start(), start()
    extended, paid = writer.hold(ttl_seconds=3), writer.hold(ttl_seconds=3)
    ok(writer.extend(extended, ttl_seconds=900)), ok(writer.confirm(paid, external_id="1042"))
    lapsing = writer.hold(memory=1, ttl_seconds=3)
    assert reader.memory_on(node) == (0, 2049)

    eventually(lambda: writer.get(lapsing)["status"] == "expired")

    assert writer.memory_on(node) == reader.memory_on(node) == (0, 2048)
    assert ok(reader.admin.post("/v1/admin/expire")) == {"expired": 1}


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
    snapshot, overtakers = Database.snapshot, [api.hold]

    @asynccontextmanager
    async def begin_then_be_overtaken(database):
        async with snapshot(database) as connection:
            if overtakers:
                await asyncio.to_thread(overtakers.pop())
            yield connection

    other.hold()
    monkeypatch.setattr(Database, "snapshot", begin_then_be_overtaken)
    monkeypatch.delattr(view_cache, "_read_whole")

    assert api.try_availability().status_code == 200
    assert api.memory_on(node) == (0, 3072)
