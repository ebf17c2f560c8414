"""Following the event feed misses nothing."""

from datetime import UTC, datetime

import pytest

from app.events.feed import Event, Feed, record
from tests.support.client import at_once, ok
from tests.support.database import with_database


@pytest.fixture
def api(panel, start):
    for name in ("eu", "us"):
        panel.add_node(location=panel.add_location(name), ports=100)
    return start()


def test_the_cursor_is_always_there_and_leads_on(api):
    start = ok(api.admin.get("/v1/admin/events"))
    assert start["items"] == []
    hold = api.paid_hold()

    page = ok(api.admin.get("/v1/admin/events", params={"after": start["next_cursor"]}))
    end = ok(api.admin.get("/v1/admin/events", params={"after": page["next_cursor"]}))

    created, confirmed = page["items"]
    assert (created["type"], created["at"]) == ("reservation.created", hold["created_at"])
    assert (confirmed["reservation_id"], confirmed["data"]["external_id"]) == (hold["id"], "1042")
    assert end == {"items": [], "next_cursor": page["next_cursor"]}


def test_an_event_that_commits_late_is_not_skipped(database):
    def event(name):
        return [Event(name, datetime.now(UTC), "test", None, {})]

    async def overtake(engine):
        async with engine.transaction() as slow:
            await record(slow, event("slow"))
            async with engine.transaction() as quick:
                await record(quick, event("quick"))
            first = await Feed(engine).read(limit=10)
        second = await Feed(engine).read(after=first.position, limit=10)
        return [found.type for found in first.events + second.events]

    assert with_database(database, overtake) == ["quick", "slow"]
    # The control: a reader that followed ids would have passed the slow one by.
    assert [row["type"] for row in database.sql("SELECT type FROM events ORDER BY id")] == [
        "slow",
        "quick",
    ]


def test_readers_who_follow_during_a_rush_each_see_every_event_once(api):
    def follow():
        seen, cursor = [], ""
        while len(seen) < 40:
            page = ok(api.admin.get("/v1/admin/events", params={"after": cursor, "limit": 7}))
            seen += [event["reservation_id"] for event in page["items"]]
            cursor = page["next_cursor"]
        return seen

    def buy(location):
        return lambda: [api.hold(location=location, memory=1)["id"] for _ in range(10)]

    first, second, *bought = at_once([follow, follow, *map(buy, ["eu", "us"] * 2)])

    assert first == second
    assert sorted(first) == sorted(held for ids in bought for held in ids)


def test_a_policy_change_names_the_keys_that_differ(api):
    api.policy(defaults={"cpu_threads": 8, "drain": False})
    api.policy(defaults={"cpu_threads": 8}, nodes={"1": {"drain": True}})

    assert api.events()[-1]["data"] == {
        "version": 2,
        "changed": ["defaults.drain", "nodes.1.drain"],
    }
