"""Orders that are abandoned, late or refunded, and jobs that fail."""

import pytest

from app.demo.panel.model import Wings
from tests.support.client import ok
from tests.support.replica import eventually
from tests.system.paymenter.shop import SOLD_OUT, told


def statuses(api):
    return [hold["status"] for hold in reversed(api.reservations(customer="1"))]


def paid_holds(api):
    holds = api.reservations(customer="1")
    return [hold for hold in holds if hold["paid_at"] and hold["status"] != "cancelled"]


def fill(api):
    return [api.hold(memory=memory) for memory in (3072, 2048)]


def test_a_checkout_that_rolls_back_lets_its_hold_go(shop, iron, api):
    assert told(shop.order, iron, breaks=True) == "Paymenter gave up."

    assert statuses(api) == ["expired"]


@pytest.mark.parametrize(("paid", "status"), [(False, "expired"), (True, "cancelled")])
def test_an_abandoned_order_is_released_and_a_refunded_one_cancelled(shop, iron, api, paid, status):
    orders = [shop.order(iron) for _ in range(4)]
    for order in orders if paid else ():
        shop.pay(order.invoice)

    shop.mark("Service", orders[0].service, "cancelled")
    shop.mark("Service", orders[1].service, "deleted")
    shop.mark("Invoice", orders[2].invoice, "cancelled")
    assert statuses(api)[:3] == [status] * 3

    shop.sql("DELETE FROM services")  # as deleting an order does, with no event
    shop.do("schedule")
    assert statuses(api) == [status] * 4


def test_a_buyer_who_comes_back_later_is_checked_before_paying(shop, iron, api, time_passes):
    order = shop.order(iron)
    time_passes()
    shop.catch_up()
    rivals = fill(api)

    assert told(shop.pay, order.invoice) == SOLD_OUT
    assert shop.sql("SELECT status FROM invoices") == [("pending",)]

    ok(api.cancel(rivals[0]))
    shop.pay(order.invoice)
    assert statuses(api) == ["expired", "confirmed"]


def test_a_buyer_does_not_pay_for_room_that_staff_have_used(shop, iron, api, panel, nodes):
    order = shop.order(iron)
    servers = [panel.add_server(node, memory=node.memory) for node in nodes]
    api.sync()
    assert "Sorry" in told(shop.pay, order.invoice)

    other = next(each for each in servers if each.node_id != api.reservations()[0]["node_id"])
    panel.delete_server(other)
    api.sync()
    shop.pay(order.invoice)
    assert api.reservations()[0]["node_id"] == other.node_id


def test_money_that_comes_late_waits_in_line_for_its_server(shop, iron, api, panel, time_passes):
    order = shop.order(iron)
    time_passes()
    rivals = fill(api)

    shop.do("receive", invoice=order.invoice)
    shop.do("work")
    shop.catch_up()
    [waiting] = (hold for hold in api.reservations() if hold["paid_at"])
    assert (waiting["shortfall"], waiting["external_id"]) == ("no_capacity", "1")
    [complaint] = shop.failed_jobs
    assert complaint.startswith("Service 1 is waiting for Roost.")
    assert panel.servers == {}

    ok(api.cancel(rivals[1]))
    eventually(lambda: api.get(waiting)["status"] == "confirmed")
    shop.catch_up()
    assert panel.find_server("1").node_id == rivals[1]["node_id"]
    assert shop.failed_jobs == []


def test_a_paid_order_in_line_takes_room_in_another_location(shop, iron, api, panel, time_passes):
    order = shop.order(iron)
    time_passes()
    fill(api)
    shop.do("receive", invoice=order.invoice)
    shop.do("work")

    elsewhere = panel.add_node(location=panel.add_location("us"))
    api.sync()
    shop.catch_up()

    assert panel.find_server("1").node_id == elsewhere.id
    assert statuses(api) == ["cancelled", "confirmed"]


def test_a_replaced_hold_is_cancelled_whichever_call_fails(shop, iron, api, panel, relay):
    order = shop.order(iron)
    shop.pay(order.invoice)
    us = panel.add_location("us")
    elsewhere = panel.add_node(location=us)
    api.sync()
    shop.insert("properties", service_id=order.service, key="location", value=str(us.id))

    relay.replies["/cancel"] = (502, "Bad Gateway")
    shop.do("work")
    relay.replies.clear()
    shop.catch_up()

    assert statuses(api) == ["cancelled", "confirmed"]
    assert panel.find_server("1").node_id == elsewhere.id


def test_a_cap_on_unpaid_holds_does_not_keep_a_paid_order_out(shop, iron, api, time_passes):
    api.policy(max_pending_per_customer=1)
    late = shop.order(iron)
    time_passes()
    shop.order(iron)

    shop.do("receive", invoice=late.invoice)

    assert statuses(api) == ["confirmed", "pending"]


def test_money_that_comes_after_a_cancellation_still_gets_a_server(shop, iron, panel):
    order = shop.order(iron)
    shop.mark("Service", order.service, "cancelled")

    shop.do("receive", invoice=order.invoice)
    shop.catch_up()

    assert panel.find_server("1")


def test_an_order_that_staff_cancel_in_roost_stays_cancelled(shop, iron, api):
    shop.pay(shop.order(iron).invoice)
    ok(api.cancel(api.reservations()[0]))

    shop.do("schedule")

    assert statuses(api) == ["cancelled"]


def test_a_failed_node_costs_a_minute_and_not_the_order(shop, iron, api, panel):
    order = shop.order(iron)
    [hold] = api.reservations()
    panel.nodes[hold["node_id"]].wings = Wings(unreachable=True)
    shop.pay(order.invoice)
    shop.do("work")
    assert len(shop.failed_jobs) == 1

    shop.catch_up()

    assert panel.find_server("1").node_id == api.get(hold)["node_id"] != hold["node_id"]
    assert shop.failed_jobs == []


def test_a_job_that_keeps_failing_is_tried_less_often(shop, panel):
    panel.keys[panel.key].write.clear()
    shop.buy(shop.product())
    for _ in range(3):
        shop.catch_up()

    assert sum(call.method == "POST" for call in panel.requests) == 2
    assert len(shop.failed_jobs) == 1


def test_the_hold_follows_what_staff_edit_after_checkout(shop, iron, api, panel):
    order = shop.order(iron)
    shop.set("Product", iron, memory="3072")

    shop.do("receive", invoice=order.invoice)

    assert [(hold["memory"], hold["status"]) for hold in api.reservations()] == [
        (3072, "confirmed")
    ]

    us = panel.add_location("us")
    elsewhere = panel.add_node(location=us)
    api.sync()
    shop.insert("properties", service_id=order.service, key="location", value=str(us.id))
    shop.do("work")
    assert panel.find_server("1").node_id == elsewhere.id
    assert statuses(api) == ["cancelled", "confirmed"]


def test_a_buyer_does_not_pay_for_a_product_that_has_outgrown_its_hold(shop, iron, api):
    order = shop.order(iron)
    shop.set("Product", iron, memory="4096")

    assert told(shop.pay, order.invoice) == SOLD_OUT

    shop.do("receive", invoice=order.invoice)
    assert [(hold["memory"], hold["shortfall"]) for hold in paid_holds(api)] == [
        (4096, "no_capacity")
    ]


def test_a_paid_order_that_has_outgrown_its_hold_waits_in_line(shop, iron, api):
    order = shop.order(iron)
    shop.set("Product", iron, memory="4096")

    shop.do("receive", invoice=order.invoice)

    assert [(hold["memory"], hold["shortfall"]) for hold in paid_holds(api)] == [
        (4096, "no_capacity")
    ]


def test_a_paid_order_keeps_its_room_while_its_product_is_broken(shop, iron, api):
    order = shop.order(iron)
    shop.set("Product", iron, port_array="{")

    shop.do("receive", invoice=order.invoice)

    assert statuses(api) == ["confirmed"]
