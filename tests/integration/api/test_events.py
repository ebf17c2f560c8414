"""Following the event feed misses nothing."""

from datetime import UTC, datetime

import pytest

from app.events.feed import Event, Feed, record
from tests.support.client import at_once, ok, refusal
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


@pytest.mark.parametrize("path", ["/v1/admin/events", "/v1/events"])
def test_a_follower_is_told_of_lost_events_and_no_id_comes_twice(api, database, path):
    def after(cursor):
        return api.admin.get(path, params={"after": cursor})

    api.hold()
    lost = api.hold()
    seen = ok(after(""))
    database.sql("DELETE FROM events WHERE reservation_id = $1", lost["id"])

    assert refusal(after(seen["next_cursor"])) == (410, "cursor_lost")
    new = [api.hold()["id"] for _ in range(2)]  # The feed is now longer than it was.
    told = after(seen["next_cursor"])
    assert refusal(told) == (410, "cursor_lost")
    rest = ok(after(told.json()["next_cursor"]))["items"]
    assert [event["reservation_id"] for event in rest] == new
    assert max(event["id"] for event in seen["items"]) < rest[0]["id"] < 2**53


def test_a_rush_is_numbered_whatever_the_statistics_say(database):
    def add(count, position):
        database.sql(
            f"INSERT INTO events (position, type, at, actor, data) SELECT {position},"
            f" 'reservation.created', now(), 'shop', '{{}}' FROM generate_series(1, {count}) n"
        )

    add(3000, position="n")
    database.sql("ANALYZE events")  # It sees none that waits for a number.
    add(11_000, position="NULL")

    with_database(database, lambda engine: Feed(engine).number_new_events())

    positions = [row[0] for row in database.sql("SELECT position FROM events ORDER BY id")]
    assert positions == sorted(set(positions))
