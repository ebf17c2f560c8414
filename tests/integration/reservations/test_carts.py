"""Carts: every item is held, or none."""

import asyncio
from functools import partial

import asyncpg
import pytest

from app.inventory.locations import lock_locations
from tests.support import seams
from tests.support.client import at_once, invalid_fields, limited_by, ok, ports_of, refusal
from tests.support.replica import eventually

EU, US = {"location": "eu"}, {"location": "us"}


@pytest.fixture
def api(panel, start):
    panel.add_node(memory=4096)
    panel.add_node(memory=4096)
    panel.add_node(memory=4096, location=panel.add_location("us"))
    return start()


def ids_in(cart):
    return [hold["id"] for hold in cart["items"]]


def test_a_cart_across_locations_is_held_in_order_and_each_item_then_stands_alone(api):
    items = [
        {**US, "memory": 1, "external_id": 7},
        {**EU, "memory": 2},
        {"location": 2, "memory": 3},
    ]

    holds = ok(api.cart(*items), 201)["items"]

    assert [(h["location_id"], h["memory"], h["external_id"]) for h in holds] == [
        ("2", 1, "7"),
        ("1", 2, None),
        ("2", 3, None),
    ]
    assert ports_of(holds[0]) != ports_of(holds[2])
    assert [api.history(hold) for hold in holds] == [["created"]] * 3
    ok(api.cancel(holds[0]))
    assert [api.get(hold) for hold in holds[1:]] == holds[1:]


def test_one_item_that_cannot_be_held_leaves_no_trace_of_the_others(api):
    earlier = api.hold(external_id="taken")
    before = api.nodes(), api.nodes("us"), api.events()
    in_use = (409, "external_id_in_use")

    assert limited_by(api.cart(EU, US, {**US, "memory": 4096})) == ["memory"]
    assert limited_by(api.cart(EU, *[{**US, "ports": {"count": 11}}] * 2)) == ["ports"]
    assert refusal(api.cart(US, {"external_id": "TAKEN"})) == in_use
    assert refusal(api.cart({"external_id": "a"}, {**US, "external_id": "A"})) == in_use
    assert refusal(api.cart(EU, {"location": "mars"})) == (404, "location_not_found")
    assert invalid_fields(api.cart(*[{"memory": 1}] * 21)) == ["items"]
    assert invalid_fields(api.cart()) == ["items"]
    assert invalid_fields(api.cart(EU, {"ports": {"ranges": ["9-1"]}})) == [
        "items.1.ports.ranges.0"
    ]

    assert api.reservations() == [earlier]
    assert (api.nodes(), api.nodes("us"), api.events()) == before
    assert len(ids_in(ok(api.cart(*[{"memory": 1}] * 20), 201))) == 20


def test_small_items_make_way_for_a_large_one(api):
    cart = ok(api.cart({"memory": 1024}, {"memory": 1024}, {"memory": 4096}), 201)

    small, other, large = (hold["node_id"] for hold in cart["items"])
    assert small == other != large
    assert sorted(node["reserved"]["memory"] for node in api.nodes()) == [2048, 4096]


def test_a_cart_is_held_once_for_its_key(api, start, panel):
    other, large = start(), {**US, "memory": 4096}
    rival = api.hold(**US)
    assert limited_by(api.cart(EU, large, key="k")) == ["memory"]
    ok(api.cancel(rival))

    answers = at_once([partial(each.cart, EU, large, key="k") for each in [api, other] * 4])

    assert sorted(answer.status_code for answer in answers) == [200] * 7 + [201]
    cart = answers[0].json()
    assert all(answer.json() == cart for answer in answers)
    assert len(api.reservations(status="pending")) == 2
    reused = (422, "idempotency_key_reused")
    assert refusal(api.cart(large, EU, key="k")) == refusal(api.reserve(key="k")) == reused

    ok(api.cancel(cart["items"][1]))
    panel.stop()
    replay = other.cart({**EU, "memory": "1024"}, large, key="k")
    assert (ids_in(ok(replay)), replay.headers["Idempotent-Replayed"]) == (ids_in(cart), "true")
    assert [hold["status"] for hold in replay.json()["items"]] == ["pending", "cancelled"]


def test_crossing_carts_on_two_replicas_fill_the_room_exactly(api, start):
    other = start()

    answers = at_once([partial(api.cart, EU, US), partial(other.cart, US, EU)] * 5)

    assert sum(answer.status_code == 201 for answer in answers) == 4
    assert [limited_by(answer) for answer in answers if answer.is_error] == [["memory"]] * 6
    assert sum(node["reserved"]["memory"] for node in other.nodes()) == 4096
    assert api.nodes("us")[0]["reserved"]["memory"] == 4096


WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"


def cross(api, other, database):
    """Queue two opposite carts behind a lock on both locations, then let them go together."""

    async def run():
        blocker = await asyncpg.connect(database.url)
        async with blocker.transaction():
            await blocker.execute("SELECT 1 FROM locations FOR UPDATE")
            carts = asyncio.gather(
                asyncio.to_thread(api.cart, EU, US), asyncio.to_thread(other.cart, US, EU)
            )
            await asyncio.to_thread(
                eventually, lambda: len(database.sql(WAITING, database.name)) == 2
            )
        await blocker.close()
        return sorted(answer.status_code for answer in await carts)

    return asyncio.run(run())


def test_crossing_carts_do_not_deadlock_as_they_would_if_locked_in_their_own_order(
    api, start, database, monkeypatch
):
    other = start()
    assert cross(api, other, database) == [201, 201]

    orders = [["1", "2"], ["2", "1"]]

    async def lock_in_turn(connection, ids):
        for location_id in orders.pop():
            await lock_locations(connection, [location_id])
            await asyncio.sleep(0.3)
        return sorted(ids)

    seams.replace_location_locks(monkeypatch, lock_in_turn)
    assert cross(api, other, database) == [201, 503]
