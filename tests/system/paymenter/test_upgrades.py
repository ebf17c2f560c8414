import pytest

from tests.support.client import ok
from tests.support.replica import eventually
from tests.system.paymenter.shop import UNAVAILABLE, told

NO_ROOM = "Sorry, there is no room to upgrade your server to Gold at the moment."


@pytest.fixture
def nodes(panel):
    return [panel.add_node(memory=3072)]


@pytest.fixture
def server(shop, iron, api, panel):
    server = panel.find_server(str(shop.buy(iron)))
    server.status = None
    api.sync()
    return server


@pytest.fixture
def gold(shop):
    return shop.product("Gold", memory="3072")


def upgrades(api):
    return [hold["status"] for hold in reversed(api.reservations()) if hold["kind"] == "upgrade"]


@pytest.mark.parametrize("free", [False, True])
def test_an_upgrade_is_refused_or_else_held_and_applied(shop, server, gold, api, free):
    rival = api.hold()
    assert told(shop.upgrade, 1, gold, free=free) == NO_ROOM
    assert shop.sql("SELECT * FROM service_upgrades") == []

    ok(api.cancel(rival))
    invoice = shop.upgrade(1, gold, free=free)
    assert api.reserve().status_code == 409
    if not free:
        shop.pay(invoice)
    assert upgrades(api) == ["confirmed"]

    shop.do("work")
    api.sync()
    assert (server.memory, upgrades(api)) == (3072, ["fulfilled"])


def test_an_upgrade_that_is_given_up_frees_its_room(shop, server, gold, api):
    assert told(shop.upgrade, 1, gold, breaks=True) == "Paymenter gave up."
    shop.mark("Invoice", shop.upgrade(1, gold), "cancelled")
    refunded = shop.upgrade(1, gold)
    shop.pay(refunded)
    shop.mark("Invoice", refunded, "cancelled")

    assert upgrades(api) == ["expired", "expired", "cancelled"]


def test_a_late_upgrade_is_not_applied_until_there_is_room(shop, server, gold, api, time_passes):
    invoice = shop.upgrade(1, gold)
    time_passes()
    rival = api.hold()
    assert told(shop.pay, invoice) == NO_ROOM

    shop.do("receive", invoice=invoice)
    shop.do("work")
    assert (server.memory, len(shop.failed_jobs)) == (1024, 1)

    ok(api.cancel(rival))
    eventually(lambda: upgrades(api) == ["confirmed"])
    shop.catch_up()
    assert (server.memory, shop.failed_jobs) == (3072, [])


def test_while_roost_is_away_a_server_can_only_shrink(shop, server, gold, away):
    shop.point_at(away)

    assert told(shop.upgrade, 1, gold) == UNAVAILABLE
    assert told(shop.upgrade, 1, shop.product("Boundless", memory="0")) == UNAVAILABLE
    shop.upgrade(1, shop.product("Wood", memory="512"), free=True)
    shop.do("work")
    assert server.memory == 512


@pytest.mark.parametrize("memory", [512, 2048])
def test_a_resize_that_failed_is_tried_again(shop, server, api, panel, memory):
    shop.upgrade(1, shop.product("Other", memory=str(memory)), free=True)
    rights = panel.keys[panel.key].write
    taken = set(rights)
    rights.clear()
    shop.do("work")
    assert (server.memory, len(shop.failed_jobs)) == (1024, 1)

    rights.update(taken)
    shop.catch_up()

    assert (server.memory, shop.failed_jobs) == (memory, [])
    api.sync()
    shop.catch_up()
    assert shop.sql("SELECT open FROM roost_sales") == [(0,), (0,)]


def test_an_order_sold_while_roost_was_away_comes_before_an_upgrade(
    shop, iron, server, gold, api, away
):
    shop.point_at(away)
    shop.buy(iron, buyer=2)
    shop.point_at(api.url)

    assert told(shop.upgrade, 1, gold) == NO_ROOM
