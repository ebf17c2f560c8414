"""Saving, reading and deleting plans, and who sees which."""

import asyncio

import asyncpg

from tests.support.client import at_once, invalid_fields, ok, refusal
from tests.support.plans import IRON, euros, put_plan, stock, try_plan


def ids(http, **query):
    return [plan["id"] for plan in ok(http.get("/v1/plans", params=query))["items"]]


def test_a_plan_is_saved_read_back_and_deleted_with_an_event_for_each_change(api):
    given = {"cpu": 200, "ports": {"count": 2}, "egg": 3, "locations": ["eu"]}

    saved = put_plan(api.store, "mc/iron 1", **given, price=euros("12.00"))

    assert saved == {
        **IRON,
        **given,
        "id": "mc/iron 1",
        "client": "store",
        "labels": [],
        "prefer_labels": [],
        "price": euros("12.00"),
        "listed": True,
    }
    path = "/v1/plans/mc%2Firon%201"
    assert ok(api.store.get(path)) == saved == ok(api.store.put(path, json=saved))
    as_php = {"memory": "8192", "listed": "0", "price": {"amount": 12.5, "currency": "eur"}}
    replaced = put_plan(api.store, "mc/iron 1", **as_php, ports=[], locations=[2])
    assert (replaced["price"], replaced["listed"], replaced["cpu"]) == (euros("12.5"), False, 0)

    assert api.store.delete(path).status_code == 204
    assert (
        refusal(api.store.get(path)) == refusal(api.store.delete(path)) == (404, "plan_not_found")
    )
    events = api.events(type="plan.changed")
    assert [each["data"]["plan"] and each["data"]["plan"]["memory"] for each in events] == [
        4096,
        8192,
        None,
    ]
    assert {(each["actor"], each["data"]["plan_id"]) for each in events} == {("store", "mc/iron 1")}


def test_a_bad_plan_is_refused_by_its_field_and_changes_nothing(api):
    saved = put_plan(api.store)
    amounts = ["12,50", "-1", "1e3", "NaN", "", "€5", True, [], 0.1 + 0.2, "1" * 13, 1e30]
    cases = [
        *(({"price": euros(amount)}, "price.amount") for amount in amounts),
        ({"price": {"amount": "1", "currency": "€"}}, "price.currency"),
        ({"price": {"amount": "1"}}, "price.currency"),
        ({"price": "12.00"}, "price"),
        ({"name": " "}, "name"),
        ({"memory": 0}, "memory"),
        ({"disk": None}, "disk"),
        ({"memroy": 1}, "memroy"),
        ({"listed": "maybe"}, "listed"),
        ({"locations": ["eu", "mars"]}, "locations.1"),
        ({"locations": "eu"}, "locations"),
        ({"ports": {"per_range": True}}, "ports.ranges"),
        ({"id": "gold"}, "id"),
        ({"client": "other"}, "client"),
    ]

    for fields, named in cases:
        assert invalid_fields(try_plan(api.store, **fields)) == [named], fields

    for plan_id in ("", "x" * 192, "a\0"):
        assert invalid_fields(try_plan(api.store, plan_id)) == ["id"]
    assert ok(api.store.get("/v1/plans"))["items"] == [saved]


def test_each_client_has_its_own_plans(api, caller):
    other, public, viewer = caller(api, "store", "b"), caller(api, "public"), caller(api, "viewer")
    put_plan(api.store, "1", name="Ours")
    put_plan(api.store, "hidden", listed=False)
    put_plan(other, "1", name="Theirs")

    assert (ids(api.store), ids(other), ids(public)) == (["1", "hidden"], ["1"], ["1"])
    assert [ok(each.get("/v1/plans/1"))["name"] for each in (public, other)] == ["Ours", "Theirs"]
    for each in (public, other):
        assert refusal(each.get("/v1/plans/hidden")) == (404, "plan_not_found")
        assert refusal(each.get("/v1/stock?plan=hidden")) == (404, "plan_not_found")
        assert {plan for plan, _ in stock(each)} == {"1"}
    for path in ("/v1/plans", "/v1/plans/1", "/v1/stock"):
        assert refusal(other.get(path, params={"client": "store"})) == (403, "forbidden")
    assert refusal(other.delete("/v1/plans/1?client=store")) == (403, "forbidden")

    first = ok(viewer.get("/v1/plans?limit=2"))
    assert ids(viewer, cursor=first["next_cursor"]) == ids(viewer, client="b") == ["1"]
    assert ok(viewer.get("/v1/plans/1?client=b"))["name"] == "Theirs"
    assert invalid_fields(viewer.get("/v1/plans/1")) == ["client"]
    items = ok(viewer.get("/v1/stock?plan=1&location=eu"))["items"]
    assert [item["client"] for item in items] == ["store", "b"]
    assert refusal(api.admin.delete("/v1/plans/hidden")) == (404, "plan_not_found")
    assert api.admin.delete("/v1/plans/1?client=b").status_code == 204
    assert (ids(api.store), ids(other)) == (["1", "hidden"], [])


def test_a_plan_follows_its_location_through_a_rename(api, panel, nodes):
    saved = put_plan(api.store, locations=["us"])

    panel.locations[nodes["us"].location_id].short = "dallas"
    api.sync()

    assert stock(api.store) == {("iron", "dallas"): 1}
    assert ok(api.store.put("/v1/plans/iron", json=saved | {"memory": 2048}))["locations"] == ["us"]
    assert stock(api.store) == {("iron", "dallas"): 2}


def test_plans_and_stock_do_not_wait_for_a_locations_lock(api, database):
    async def while_locked():
        connection = await asyncpg.connect(database.url)
        await connection.execute("BEGIN; SELECT FROM locations FOR UPDATE")
        try:
            await asyncio.to_thread(put_plan, api.store, locations=["eu"])
            return await asyncio.to_thread(stock, api.store)
        finally:
            await connection.close()

    assert asyncio.run(while_locked()) == {("iron", "eu"): 3}


def test_a_client_has_only_so_many_plans_and_ranges(api, monkeypatch):
    monkeypatch.setattr("app.plans.store.MOST_PLANS", 3)
    monkeypatch.setattr("app.plans.store.MOST_PATTERN_PORTS", 3)

    replies = at_once([lambda n=n: try_plan(api.store, str(n)) for n in range(6)])

    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [422] * 3
    first, second, _ = ids(api.store)
    ports = {"ranges": ["25565", "25566"], "per_range": True}
    put_plan(api.store, first, ports=ports)
    assert invalid_fields(try_plan(api.store, second, ports=ports)) == ["ports"]
    put_plan(api.admin, ports=ports)
