"""While Roost is away, and once it is back."""

import socket
from functools import partial

from tests.support.client import STORE_KEY, at_once
from tests.system.paymenter.shop import SOLD_OUT, UNAVAILABLE, told


def test_only_the_last_known_stock_is_sold_and_all_of_it_is_built(shop, iron, api, panel, away):
    shop.buy(iron, buyer=20)
    buyers = range(1, 9)
    for buyer in buyers:
        shop.add(iron, buyer=buyer)
    shop.point_at(away)

    answers = at_once([partial(told, shop.checkout, buyer) for buyer in buyers])
    assert (answers.count(None), answers.count(UNAVAILABLE)) == (4, 4)
    assert (shop.do("browse"), told(shop.add, iron)) == ({"Iron": 0}, UNAVAILABLE)
    for (invoice,) in shop.sql("SELECT id FROM invoices WHERE status = 'pending'"):
        shop.pay(invoice)
    shop.catch_up()
    assert (len(panel.servers), len(shop.failed_jobs)) == (1, 4)

    shop.point_at(api.url)
    late = buyers[answers.index(UNAVAILABLE)]
    assert told(shop.checkout, late) == SOLD_OUT  # even before the schedule has run
    shop.catch_up()
    held = {hold["external_id"]: hold["node_id"] for hold in api.reservations()}
    assert {server.external_id: server.node_id for server in panel.servers.values()} == held
    assert (len(held), shop.failed_jobs) == (5, [])
    assert STORE_KEY not in shop.log


def test_plans_share_the_last_known_stock(shop, iron, away):
    gold = shop.product("Gold", memory="2048")
    memory = shop.option(iron, "memory", 1024, 2048)
    shop.do("schedule")
    shop.point_at(away)

    assert told(shop.add, iron, memory(2048)) == UNAVAILABLE
    assert told(shop.order, gold, breaks=True) == "Paymenter gave up."
    assert shop.do("browse") == {"Iron": 5, "Gold": 2}
    shop.checkout()
    assert shop.do("browse") == {"Iron": 3, "Gold": 1}
    shop.order(iron, memory(1024))
    assert shop.do("browse") == {"Iron": 2, "Gold": 0}


def test_with_no_known_stock_only_other_products_are_sold(shop, away):
    shop.point_at(away)

    assert told(shop.add, shop.product()) == UNAVAILABLE
    shop.pay(shop.order(shop.product("Domain", server=None)).invoice)


def test_an_order_that_is_already_held_is_built_without_roost(shop, iron, api, panel, away):
    built, abandoned = shop.order(iron), shop.order(iron)
    shop.point_at(away)

    shop.pay(built.invoice)
    shop.do("work")
    shop.mark("Service", abandoned.service, "cancelled")
    shop.point_at(api.url)
    api.sync()
    shop.catch_up()

    second, first = api.reservations()
    assert panel.find_server("1").allocation_id == first["allocations"][0]["id"]
    assert (first["status"], bool(first["paid_at"])) == ("fulfilled", True)
    assert second["status"] == "expired"


def test_a_late_buyer_pays_only_within_the_last_known_stock(shop, api, away, time_passes):
    gold = shop.product("Gold", memory="3072")
    first = shop.order(gold)
    time_passes()
    second = shop.order(gold, buyer=2)
    time_passes()
    shop.do("schedule")
    shop.point_at(away)

    assert [told(shop.pay, order.invoice) for order in (first, second)] == [None, UNAVAILABLE]


def test_money_that_came_meanwhile_goes_before_a_new_order(shop, api, away, time_passes):
    gold = shop.product("Gold", memory="3072")
    late = shop.order(gold)
    time_passes()
    shop.add(gold, buyer=2)
    shop.point_at(away)
    shop.do("receive", invoice=late.invoice)

    shop.point_at(api.url)

    assert told(shop.checkout, 2) == "Sorry, Gold is sold out."


def test_a_server_that_staff_made_meanwhile_is_not_held_again(shop, iron, api, panel, nodes, away):
    shop.point_at(away)
    shop.buy(iron)
    panel.add_server(nodes[0], external_id="1")
    api.sync()

    shop.point_at(api.url)
    shop.catch_up()

    assert api.reservations() == []


def test_a_page_waits_for_a_silent_roost_only_once(shop, iron):
    for _ in range(3):
        shop.add(iron)
    shop.patient = False
    with socket.create_server(("127.0.0.1", 0)) as silent:
        shop.point_at(f"http://127.0.0.1:{silent.getsockname()[1]}")

        assert len(shop.checkout(free=True).services) == 3

    assert shop.log.count("timed out") == 1
    assert shop.log.count("The time to wait for Roost is used up.") == 3


def test_a_reply_that_is_not_roosts_never_reaches_a_buyer(shop, iron, relay):
    order = shop.order(iron)
    shop.add(iron)
    relay.replies[""] = (200, '{"maintenance": true}')

    assert shop.do("browse") == {"Iron": 4}
    assert told(shop.add, iron) == told(shop.checkout) == UNAVAILABLE
    assert told(shop.pay, order.invoice) == UNAVAILABLE


def test_a_broken_product_gets_an_apology_and_stops_no_other(shop, iron, api, away):
    other = shop.product("Other")
    shop.do("schedule")
    shop.point_at(away)
    shop.buy(iron)
    shop.add(iron)
    shop.set("Product", iron, port_array="{")
    assert told(shop.checkout) == UNAVAILABLE

    shop.sql("DELETE FROM products WHERE id = ?", iron)
    shop.point_at(api.url)
    shop.order(other, buyer=2)
    assert [hold["customer"] for hold in api.reservations()] == ["2"]
