"""Live stock: what it says, to whom, and what it costs."""

from random import Random

from app.stock import levels
from tests.support.client import invalid_fields, ok, refusal
from tests.support.plans import IRON, put_plan, stock
from tests.support.random_fleets import random_ports

SITE = {"Origin": "https://shop.example.com"}


def test_stock_follows_sales_deadlines_plans_and_the_panel_on_every_replica(
    api, start, panel, nodes, database
):
    put_plan(api.store)
    put_plan(api.store, "gold", name="Gold", memory=8192, locations=["eu"])
    other = start().store

    reply = other.get("/v1/stock?plan=iron&location=EU")
    item = {"plan": "iron", "name": "Iron", "location_id": "1", "location": "eu"}
    assert ok(reply)["items"] == [item | {"fits": True, "remaining": 3}]
    assert ok(reply)["as_of"] == api.availability()["as_of"]
    assert stock(other) == {("iron", "eu"): 3, ("iron", "us"): 1, ("gold", "eu"): 1}
    assert stock(other, plan="gold", location="us") == {}
    assert refusal(other.get("/v1/stock?location=mars")) == (404, "location_not_found")

    api.hold(memory=5000, ttl_seconds=60)
    assert list(stock(other).values()) == [1, 1, 0]
    database.pass_time(61)
    assert list(stock(other).values()) == [3, 1, 1]
    put_plan(api.store, "gold", memory=6144, locations=["eu"])
    assert list(stock(other).values()) == [3, 1, 2]
    panel.add_server(nodes["us"])
    api.store.delete("/v1/plans/gold")
    assert list(stock(other, fresh=True).values()) == [3, 0]

    database.age_mirror(7200)
    assert refusal(other.get("/v1/stock")) == (503, "panel_unavailable")


def test_the_tag_stays_until_a_figure_changes(api):
    put_plan(api.store)
    first = api.store.get("/v1/stock")
    known = {"If-None-Match": first.headers["ETag"]}

    api.poll()
    again = api.store.get("/v1/stock", headers=known)
    api.hold()
    changed = api.store.get("/v1/stock", headers=known)

    assert (again.status_code, again.content, again.headers["ETag"]) == (304, b"", *known.values())
    assert ok(changed)["items"] != ok(first)["items"]
    assert first.headers["Cache-Control"] == "private, max-age=5"
    assert "Authorization" in first.headers["Vary"]


def test_only_what_changed_is_worked_out_again(api, monkeypatch):
    worked_out, left = [], levels._left

    def counted(request, view):
        worked_out.append(view.location.name)
        return left(request, view)

    put_plan(api.store)
    put_plan(api.store, "gold")
    stock(api.store)
    monkeypatch.setattr(levels, "_left", counted)

    api.poll()
    stock(api.store)
    stock(api.admin, plan="gold")
    assert worked_out == []
    api.hold(location="us")
    stock(api.store)
    assert worked_out == ["us", "us"]  # once for each plan


def test_the_public_learns_of_no_node_or_private_location(panel, nodes, start, caller):
    panel.add_node(public=False, location=panel.add_location("acme"))
    api = start()
    public = caller(api, "public")
    put_plan(api.store, locations=["eu", "acme"])

    assert stock(api.store) == {("iron", "eu"): 3, ("iron", "acme"): 0}
    for path in ("/v1/stock", "/v1/plans", "/v1/plans/iron"):
        text = public.get(path).text
        assert ('"eu"' in text, "acme" in text, "alder" in text) == (True, False, False)
    assert refusal(public.get("/v1/stock?location=acme")) == (404, "location_not_found")
    assert refusal(public.get("/v1/stock?fresh=true")) == (403, "forbidden")


def test_any_site_may_read_stock_and_nothing_else_until_the_sites_are_listed(api, start):
    def allowed(api, path):
        return api.store.get(path, headers=SITE).headers.get("Access-Control-Allow-Origin")

    assert (allowed(api, "/v1/stock"), allowed(api, "/v1/plans")) == ("*", None)
    assert allowed(start(cors_origins="https://other.example.com"), "/v1/stock") is None


def test_stock_counts_the_cap_on_unpaid_holds(api):
    api.policy(max_pending_percent=70)
    put_plan(api.store, locations=["eu"])

    assert stock(api.store) == {("iron", "eu"): 2}
    first, _ = api.hold(memory=4096), api.hold(memory=4096)
    assert stock(api.store) == {("iron", "eu"): 0}
    assert refusal(api.reserve(memory=4096)) == (409, "too_many_holds")
    [quoted] = ok(api.store.post("/v1/quotes", json={"plans": [IRON], "locations": [1]}))["items"]
    assert quoted["limited_by"] == ["max_pending_percent"]
    ok(api.confirm(first, external_id="1"))
    assert stock(api.store) == {("iron", "eu"): 1}


def test_a_port_on_a_wildcard_and_on_an_ip_is_in_stock_once(panel, start):
    node = panel.add_node(memory=2**20, ports=[25565, 25566])
    panel.add_ports(node, [25565, 25566], ip="0.0.0.0")
    api = start()
    put_plan(api.store, disk=1)

    assert stock(api.store) == {("iron", "eu"): 2}
    assert [api.reserve().status_code for _ in range(3)] == [201, 201, 409]


def test_stock_is_what_holds_then_get(panel, start):
    random = Random(14)
    places = [panel.add_location(f"place-{number}") for number in range(12)]
    for place in places:
        for _ in range(2):
            node = panel.add_node(random.randint(4, 16), 16, place, random.sample(range(1, 10), 7))
            panel.add_ports(node, random.sample(range(1, 10), 4), ip=f"198.51.100.{node.id}")
            node.maintenance_mode = random.random() < 0.15
    api = start()
    api.policy(defaults={"max_servers": 4}, eggs={"3": {"ports": {"count": 2}}})
    orders = {}
    for place in places:
        size = {"memory": random.randint(1, 5), "disk": random.randint(0, 5)}
        more = {"egg": 3} if random.random() < 0.2 else {"ports": random_ports(random)}
        orders[place.short] = size | more
        put_plan(api.store, place.short, **orders[place.short], locations=[place.id])

    shown = stock(api.store)

    for (plan, place), remaining in shown.items():
        for _ in range(remaining):
            api.hold(location=place, **orders[plan])
        assert refusal(api.reserve(location=place, **orders[plan])) == (409, "no_capacity")
    assert len(set(shown.values())) > 3
    assert set(stock(api.store).values()) == {0}


def test_the_public_neither_reads_nor_asks_for_a_pinned_node(api, caller, nodes):
    pin, public = f" Node:{nodes['us'].id}", caller(api, "public")
    put_plan(api.store, labels=[pin], prefer_labels=[pin, "fast"])

    [plan] = ok(public.get("/v1/plans"))["items"]
    assert (plan["labels"], plan["prefer_labels"]) == ([], ["fast"])
    assert ok(public.get("/v1/plans/iron")) == plan
    assert ok(api.store.get("/v1/plans/iron"))["labels"] == [pin]
    assert stock(public) == {("iron", "eu"): 0, ("iron", "us"): 1}
    ok(public.post("/v1/quotes", json={"plans": [{"plan": "iron"}]}))

    quote = public.post("/v1/quotes", json={"plans": [IRON | {"labels": [pin]}]})
    assert invalid_fields(quote) == ["plans.0.labels"]
    room = public.get("/v1/locations/us/availability", params={"labels": f"fast,{pin}"})
    assert invalid_fields(room) == ["labels"]
