"""From the storefront to a server, while all is well."""

import json
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.support.client import at_once, ok, ports_of
from tests.system.paymenter.shop import OTHER_PANEL, SOLD_OUT, UNAVAILABLE, told


def minutes_left(hold):
    left = datetime.fromisoformat(hold["expires_at"]) - datetime.now(UTC)
    return round(left.total_seconds() / 300) * 5


def plans(api):
    return {plan["name"]: plan for plan in ok(api.store.get("/v1/plans"))["items"]}


def test_products_become_plans(shop, api, panel):
    us = panel.add_location("us")
    api.sync()
    iron = shop.product(memory="2048", location_ids=["1", "99"], port_range=["25565-25570"])
    yearly = shop.insert(
        "plans", product_id=iron, type="recurring", billing_period=1, billing_unit="year"
    )
    shop.insert("prices", plan_id=yearly, currency_code="EUR", price="150.00")
    slider = shop.product("Slider", hidden=True, memory="8192", location_ids=["1"])
    shop.option(slider, "memory", 4096, 512)
    shop.option(slider, "location", us.id)
    shop.product("Broken", port_array="{")
    shop.product("Elsewhere", server=OTHER_PANEL)
    shop.product("Domain", server=None)
    ok(api.store.put("/v1/plans/own", json={"name": "Own", "memory": 1, "disk": 1}))

    shop.do("schedule")

    found = plans(api)
    assert found.keys() == {"Iron", "Slider", "Own"}
    assert {key: found["Iron"][key] for key in ("id", "memory", "egg", "price", "listed")} == {
        "id": str(iron),
        "memory": 2048,
        "egg": 1,
        "price": {"amount": "12.50", "currency": "EUR"},
        "listed": True,
    }
    assert found["Iron"]["ports"]["ranges"] == ["25565-25570"]
    assert (found["Slider"]["memory"], found["Slider"]["listed"]) == (512, False)
    stock = ok(api.store.get("/v1/stock", params={"plan": slider}))["items"]
    assert [item["location"] for item in stock] == ["us"]
    assert "The port array { is not a JSON object" in shop.log

    shop.sql("DELETE FROM products WHERE id = ?", iron)
    shop.do("schedule")
    assert plans(api).keys() == {"Slider", "Own"}
    shop.do("uninstall")
    assert plans(api).keys() == {"Own"}


def test_the_storefront_shows_the_lower_stock_and_keeps_what_the_host_typed(shop):
    shop.product("Iron")
    shop.product("Few", stock=2)
    shop.product("Many", stock=50)
    shop.product("Huge", stock=7, memory="4096")
    shop.product("Domain", server=None)
    shop.do("schedule")

    assert shop.do("browse") == {"Iron": 5, "Few": 2, "Many": 5, "Huge": 0, "Domain": None}
    assert shop.sql("SELECT stock FROM products") == [(None,), (2,), (50,), (7,), (None,)]


def test_the_cart_refuses_what_does_not_fit_and_holds_nothing(shop, iron, api):
    memory = shop.option(iron, "memory")

    assert told(shop.add, iron, memory(4096)) == SOLD_OUT
    assert told(shop.add, iron, memory(-5)) == UNAVAILABLE
    shop.add(iron, memory(3072))
    assert "not enough of Iron" in told(shop.add, iron, memory(3072))
    assert told(shop.add, iron, memory(4096), item=1) == SOLD_OUT
    shop.add(iron, memory(2048), item=1)
    shop.add(iron, buyer=None)
    assert shop.do("checkout", buyer=None) is None
    assert api.reservations() == []


def test_an_order_is_held_bound_confirmed_and_built_where_it_was_held(shop, iron, api, panel):
    shop.add(shop.product("Domain", server=None), buyer=7)
    shop.add(iron, shop.option(iron, "memory", 512, 2048)(2048), buyer=7)
    order = shop.order(shop.product("Unpublished", disk="5000"), buyer=7)

    second, first = api.reservations()
    assert [
        (hold["external_id"], hold["customer"], hold["memory"], hold["disk"], hold["egg"])
        for hold in (first, second)
    ] == [("2", "7", 2048, 1024, 1), ("3", "7", 1024, 5000, 1)]
    assert (first["status"], minutes_left(first)) == ("pending", 30)

    shop.pay(order.invoice)
    assert api.get(first)["status"] == "confirmed"
    shop.do("work")
    for hold in (first, second):
        server = panel.find_server(hold["external_id"])
        assert server.allocation_id == hold["allocations"][0]["id"]
        server.status = None
    api.sync()
    shop.catch_up()
    assert shop.sql("SELECT open FROM roost_sales") == [(0,), (0,)]

    before = api.events()
    shop.mark("Service", 2, "suspended")
    renewal = shop.insert("invoices", status="pending")
    reference = {"reference_type": "App\\Models\\Service", "reference_id": 2}
    shop.insert("invoice_items", invoice_id=renewal, **reference)
    shop.pay(renewal)
    shop.catch_up()
    assert api.events() == before


def test_the_host_sets_how_long_an_unpaid_order_holds(shop, iron, api):
    shop.configure(hold_minutes="120")
    shop.order(iron)

    [hold] = api.reservations()
    assert (hold["plan"], minutes_left(hold)) == (str(iron), 120)


def test_a_free_order_is_confirmed_at_checkout(shop, iron, api):
    shop.order(iron, free=True)

    [hold] = api.reservations()
    assert (hold["status"], hold["external_id"]) == ("confirmed", "1")


def test_nodes_and_ports_are_those_that_the_product_asks_for(shop, nodes, api, panel):
    alder, birch = nodes
    panel.add_ports(birch, [25565], ip="198.51.100.9")
    panel.add_server(birch, memory=1, allocations=[panel.allocations_on(birch)[0].id])
    api.sync()
    ports = '{"QUERY_PORT": 27015, "SERVER_PORT": 7777, "NONE": [7778]}'

    def built(**settings):
        server = panel.find_server(str(shop.buy(shop.product(memory="256", **settings))))
        return panel.allocations[server.allocation_id]

    assert built(node=str(alder.id), port_range=["1"]).node_id == alder.id
    assert built(port_range=["25570"]).port == 25570
    assert built(dedicated_ip="1").ip == "198.51.100.9"
    panel.add_ports(alder, [7777, 7778, 27016])
    api.sync()
    primary = built(port_array=ports)
    held = api.reservations()[0]
    assert (primary.port, ports_of(held)[1]) == (ports_of(held)[0], 27016)
    assert sorted(ports_of(held)) == [7777, 7778, 27016]
    [*_, call] = (call for call in panel.requests if call.method == "POST")
    assert call.body["environment"] == {"MAP": "world", "QUERY_PORT": 27016}


def test_an_order_spreads_over_locations_and_is_held_whole_or_not_at_all(shop, api, panel):
    panel.add_node(memory=3072, location=panel.add_location("us"))
    api.sync()
    gold = shop.product("Gold", memory="3072")
    shop.add(gold)
    shop.add(gold)
    shop.add(shop.product("Silver", memory="2048"))
    rival = api.hold(memory=2048)

    assert "Sorry" in told(shop.checkout)
    assert (api.reservations(customer="1"), shop.sql("SELECT * FROM services")) == ([], [])

    ok(api.cancel(rival))
    shop.checkout()
    assert sorted(hold["node_id"] for hold in api.reservations(customer="1")) == [1, 2, 3]


@pytest.mark.parametrize(("enabled", "paid"), [(True, 5), (False, 12)], ids=["with", "control"])
def test_twelve_buyers_share_room_for_five(shop, iron, enabled, paid):
    shop.configure(enabled=enabled)
    buyers = range(1, 13)
    for buyer in buyers:
        shop.add(iron, buyer=buyer)

    answers = at_once([partial(told, shop.checkout, buyer) for buyer in buyers])

    assert (answers.count(None), answers.count(SOLD_OUT)) == (paid, 12 - paid)


def test_a_buyer_with_too_many_unpaid_orders_is_told_so_in_the_shops_words(shop, iron, api):
    api.policy(max_pending_per_customer=1)
    reworded = shop.folder / "lang/vendor/roost/en/messages.php"
    reworded.parent.mkdir(parents=True)
    reworded.write_text("<?php return ['too_many_unpaid' => 'Erst zahlen.'];")
    shop.order(iron)

    assert told(shop.order, iron) == "Erst zahlen."


def test_the_gateway_takes_the_order_for_the_same_hold(shop, iron, api, panel, start):
    gateway = start(gateway="enforce")
    (shop.folder / "panel.json").write_text(json.dumps([gateway.url, panel.key]))

    shop.buy(iron)

    [hold] = api.reservations()
    assert (hold["customer"], hold["status"]) == ("1", "fulfilled")
