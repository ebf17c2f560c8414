"""Holds, carts and quotes that name a plan."""

from operator import itemgetter

from tests.support.client import invalid_fields, ok, refusal
from tests.support.plans import euros, order_plan, put_plan


def test_a_plan_supplies_what_a_hold_leaves_out_and_later_changes_touch_no_hold(api):
    ports = {"count": 2, "adjacent": True}
    put_plan(api.store, cpu=200, egg=3, ports=ports, locations=["eu"], price=euros("12.00"))
    shown = itemgetter("plan", "price", "location_id", "memory", "cpu", "disk", "egg")

    whole = ok(order_plan(api.store), 201)
    own = ok(order_plan(api.store, location="EU", memory=1024, cpu=0, ports={"count": 3}), 201)
    plain = api.hold()

    assert shown(whole) == ("iron", euros("12.00"), "1", 4096, 200, 20480, 3)
    assert shown(own) == ("iron", euros("12.00"), "1", 1024, 0, 20480, 3)
    assert (len(whole["allocations"]), len(own["allocations"])) == (2, 3)
    assert own["ports"]["adjacent"]
    assert (plain["plan"], plain["price"]) == (None, None)

    put_plan(api.store, memory=1, price=euros("15.00"))
    assert ok(order_plan(api.store, location="us"), 201)["price"] == euros("15.00")
    api.store.delete("/v1/plans/iron")
    assert api.get(whole) == whole
    ok(api.confirm(whole, external_id="1"))
    assert shown(api.get(whole)) == shown(whole)
    assert api.reservations(plan="iron", status="pending", location="eu") == [own]
    assert len(ok(api.store.get("/v1/reservations?plan=iron"))["items"]) == 3


def test_a_plan_is_sold_only_by_its_client_and_in_its_locations(api, caller):
    put_plan(api.store, locations=["eu"])
    put_plan(api.store, "anywhere")

    def cart(*items):
        return api.store.post("/v1/reservation-batches", json={"items": items})

    for http in (caller(api, "store", "other"), api.admin):
        assert refusal(order_plan(http)) == (404, "plan_not_found")
    assert invalid_fields(order_plan(api.store, location="us")) == ["location"]
    assert invalid_fields(order_plan(api.store, "anywhere")) == ["location"]
    for no_plan in (None, " "):
        assert invalid_fields(order_plan(api.store, no_plan)) == ["memory", "disk", "location"]
    assert refusal(order_plan(api.store, location="mars")) == (404, "location_not_found")
    iron = {"plan": "iron"}
    assert invalid_fields(cart(iron, iron | {"location": "us"})) == ["items.1.location"]
    assert api.reservations() == []

    first, second = ok(cart(iron, {"plan": "anywhere", "location": "us"}), 201)["items"]
    assert invalid_fields(api.edit(first, location="us")) == ["location"]
    assert ok(api.edit(second, location="eu"))["plan"] == "anywhere"
    assert ok(api.admin.post("/v1/admin/explain?client=store", json=iron))["location_id"] == "1"


def test_a_repeat_is_replayed_whatever_became_of_the_plan(api):
    put_plan(api.store, cpu=100)
    hold = ok(order_plan(api.store, key="k", location="eu"), 201)

    for change in (
        lambda: put_plan(api.store, memory=2**20),
        lambda: put_plan(api.store, locations=["us"]),
        lambda: api.store.delete("/v1/plans/iron"),
    ):
        change()
        assert ok(order_plan(api.store, key="k", location="eu")) == hold
        another = order_plan(api.store, key="k", location="eu", cpu=0)
        assert refusal(another) == (422, "idempotency_key_reused")

    assert refusal(order_plan(api.store, key="new", location="eu")) == (404, "plan_not_found")


def test_a_quote_takes_plans_and_bounds_every_slider(api, caller):
    api.policy(defaults={"cpu_threads": 4})
    put_plan(api.store, cpu=100, locations=["us"])
    put_plan(api.store, "hidden", listed=False)
    public = caller(api, "public")

    def quote(*plans, **fields):
        return public.post("/v1/quotes", json={"plans": plans, **fields})

    iron = {"plan": "iron"}
    large, no_port = {"name": "large", "memory": 5000}, {"ports": {"ranges": ["80"]}}
    items = ok(quote(iron, iron | large, iron | no_port))["items"]

    shown = itemgetter("plan", "location", "remaining", "max_memory", "max_cpu", "limited_by")
    assert list(map(shown, items)) == [
        ("iron", "us", 1, 4096, 400, []),
        ("large", "us", 0, 4096, 0, ["memory"]),
        ("iron", "us", 0, 0, 0, ["ports"]),
    ]
    refused = order_plan(api.store, memory=5000).json()
    same = itemgetter("max_memory", "max_cpu", "max_disk", "limited_by")
    assert same(refused) == same(items[1])
    assert invalid_fields(quote(iron, locations=["us", "eu"])) == ["locations.1"]
    assert invalid_fields(quote({"memory": 1, "disk": 1})) == ["plans.0.name"]
    assert refusal(quote({"plan": "hidden"})) == (404, "plan_not_found")
