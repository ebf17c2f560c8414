"""Limits on what may be held without being paid for."""

from functools import partial

import pytest

from tests.support.client import at_once, limited_by, ok, refusal

TOO_MANY = (409, "too_many_holds")


@pytest.fixture
def node(panel):
    node = panel.add_node(memory=8192, ports=40)
    panel.add_node(memory=8192, location=panel.add_location("us"))
    return node


@pytest.fixture
def api(node, start):
    return start()


def test_a_customer_may_have_twenty_pending_holds_in_one_location(api, database):
    mine = {"memory": 1, "customer": 77}
    holds = ok(api.cart(*[mine] * 19, {**mine, "ttl_seconds": 60}, key="k"), 201)["items"]

    assert refusal(api.reserve(**mine)) == TOO_MANY
    assert limited_by(api.reserve(memory=9000, customer=77)) == ["memory"]
    ok(api.cart(*[mine] * 19, {**mine, "ttl_seconds": 60}, key="k"))
    ok(api.edit(holds[0], memory=2))
    api.hold(**mine, location="us")
    api.hold(memory=1, customer=78)
    api.hold(memory=1)

    ok(api.confirm(holds[0], external_id="1"))
    ok(api.cancel(holds[1]))
    database.pass_time(61)
    assert refusal(api.cart({"location": "us"}, *[mine] * 4)) == TOO_MANY
    ok(api.cart(*[mine] * 3), 201)
    assert len(api.reservations(location="us")) == 1
    assert ok(api.confirm(holds[-1], external_id="2"))["status"] == "confirmed"


def test_a_crowd_on_two_replicas_gets_no_further_than_one_buyer(api, start):
    apis = [api, start()] * 4
    api.policy(max_pending_per_customer=3, max_pending_percent=50)

    by_count = at_once([partial(each.reserve, memory=1, customer="c") for each in apis])
    by_share = at_once([partial(each.reserve, location="us") for each in apis])

    assert [refusal(answer) for answer in by_count if answer.is_error] == [TOO_MANY] * 5
    assert [refusal(answer) for answer in by_share if answer.is_error] == [TOO_MANY] * 4


def test_pending_holds_may_take_only_their_share_of_the_memory_limit(api, node, database):
    api.policy(max_pending_percent=25, defaults={"memory_overallocate": 100})
    first, second = api.hold(memory=3072), api.hold(memory=1024)

    assert refusal(api.reserve(memory=1)) == refusal(api.edit(second, memory=1025)) == TOO_MANY
    assert limited_by(api.reserve(memory=16384)) == ["memory"]
    assert api.memory_on(node) == (0, 4096)

    ok(api.confirm(first, external_id="1"))
    ok(api.edit(first, memory=5120))
    assert refusal(api.cart({"memory": 2048}, {"memory": 1025})) == TOO_MANY
    ok(api.edit(second, memory=4096))

    api.policy(max_pending_percent=1)
    ok(api.edit(second, memory=2048, disk=2048))
    database.pass_time(901)
    assert ok(api.confirm(second, external_id="2"))["status"] == "confirmed"


def test_an_upgrade_counts_for_its_increase(api, panel, node):
    server = panel.add_server(node, memory=4096)
    api.policy(max_pending_percent=25)
    api.sync()

    assert refusal(api.upgrade(server, memory=6145)) == TOO_MANY
    ok(api.upgrade(server, memory=6144), 201)
    assert refusal(api.reserve(memory=1)) == TOO_MANY


def test_a_downgrade_holds_nothing_and_so_is_never_hoarding(api, panel, node):
    server = panel.add_server(node, memory=4096)
    api.policy(max_pending_per_customer=1)
    api.sync()
    api.hold(customer="c")

    assert ok(api.upgrade(server, memory=2048, customer="c"), 201)["status"] == "fulfilled"


def test_a_paid_hold_is_not_hoarding_even_when_an_edit_brings_it_home(api, panel, node):
    api.policy(max_pending_per_customer=1)
    paid = api.paid_hold(customer="c")
    home = panel.add_node()
    node.location_id = 2
    api.sync()
    api.hold(customer="c")

    assert ok(api.edit(paid, memory=2048))["node_id"] == home.id
