"""Whatever goes wrong, the sale is counted once, the write is not repeated, and no room leaks."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import httpx
import pytest

from app.demo.panel import Reply, Wings
from tests.support.billing import Billing, panel_error, writes
from tests.support.calls import look_up_now, settled
from tests.support.client import at_once
from tests.support.faults import HTML
from tests.support.replica import eventually

TAKEN = (422, "ValidationException")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


def statuses(api):
    return [hold["status"] for hold in api.reservations()]


def stall_replies(panel):
    """The panel does the write, and keeps its reply until `release` is set."""
    written, release = Event(), Event()

    def stall(call, reply):
        if call.method != "GET":
            written.set()
            release.wait(30)

    panel.interceptor = stall
    return written, release


def test_a_rush_through_two_replicas_sells_exactly_the_room(panel, node, gateway):
    (api, first), (_, second) = gateway(sync_interval=0.05), gateway()

    orders = [partial((first, second)[n % 2].create, str(n) if n % 3 else None) for n in range(20)]

    assert Counter(answer.status_code for answer in at_once(orders)) == {201: 4, 400: 16}
    assert (len(writes(panel)), statuses(api)) == (4, ["fulfilled"] * 4)
    eventually(lambda: api.memory_on(node) == (4096, 0))


def test_the_work_goes_on_after_the_caller_hangs_up(panel, node, gateway, database):
    api, billing = gateway()
    hold = api.hold(external_id="1042", ttl_seconds=60)
    written, release = stall_replies(panel)

    with pytest.raises(httpx.ReadTimeout):
        billing.create(timeout=httpx.Timeout(60, read=0.3))
    assert written.wait(20)
    database.pass_time(120)

    assert api.memory_on(node) == (0, 1024), "the call's room outlasts the hold's deadline"
    assert panel_error(billing.create()) == TAKEN
    release.set()
    eventually(lambda: api.get(hold)["status"] == "fulfilled")
    assert api.memory_on(node) == (1024, 0)
    assert panel_error(billing.create()) == TAKEN
    assert (len(writes(panel)), statuses(api)) == (1, ["fulfilled"])


def test_a_poll_may_see_the_server_before_the_reply_does(panel, node, gateway):
    api, billing = gateway()
    written, release = stall_replies(panel)

    with ThreadPoolExecutor() as threads:
        order = threads.submit(billing.created, None)
        assert written.wait(20)
        api.poll()
        assert api.memory_on(node) == (1024, 0)
        release.set()

    [hold] = api.reservations()
    assert hold["server_id"] == order.result()["id"]
    assert api.history(hold) == ["created", "fulfilled"]


def test_a_read_from_before_the_order_frees_none_of_its_ports(panel, node, gateway):
    api, billing = gateway()
    rendered, deliver = Event(), Event()

    def delay_the_page(call, reply):
        if call.path == "/nodes" and "include" in call.query:
            rendered.set()
            deliver.wait(20)

    def order_meanwhile():
        assert rendered.wait(20)
        billing.created(allocation={"default": 1, "additional": [2]})
        deliver.set()

    panel.interceptor = delay_the_page
    at_once([api.sync, order_meanwhile])

    assert (api.memory_on(node), api.node(node)["free_ports"]) == ((1024, 0), 18)


@pytest.mark.parametrize("made", [True, False], ids=["server made", "none made"])
def test_a_lost_reply_keeps_the_room_until_a_look_up(made, panel, node, gateway, database):
    api, billing = gateway()

    def lose_the_reply(call, reply):
        if call.method == "POST":
            if not made:
                panel.delete_server(panel.find_server("1042"))
            return Reply(201, reply.body, cut_off=True)
        return None

    panel.interceptor = lose_the_reply

    assert panel_error(billing.create()) == (502, "HttpException")
    assert api.memory_on(node) == (0, 1024)
    look_up_now(database)
    eventually(lambda: settled(database))
    assert statuses(api) == ["fulfilled" if made else "cancelled"]
    assert api.memory_on(node) == (1024 if made else 0, 0)
    assert len(writes(panel)) == 1


def test_a_retry_after_a_lost_reply_does_not_let_go_of_the_room(panel, node, gateway):
    api, billing = gateway()
    panel.interceptor = lambda call, reply: (
        Reply(504, b"<html></html>", HTML) if reply.status == 201 else None
    )

    assert billing.create().text == "<html></html>"
    assert billing.create().status_code == 422

    assert sum(api.memory_on(node)) == 1024
    api.poll()
    assert (statuses(api), len(panel.servers)) == (["fulfilled"], 1)


def test_roost_is_killed_between_the_hold_and_the_reply(panel, node, roost, database, start):
    doomed = roost.start("serve", gateway="enforce", sync_interval=3600).wait_for()
    _, release = stall_replies(panel)
    billing = Billing(doomed.api.url, panel.key)

    with ThreadPoolExecutor() as threads:
        for name in ("made", "never made"):
            threads.submit(billing.create, name)
        eventually(lambda: len(panel.servers) == 2)
        doomed.kill()
        release.set()
    panel.delete_server(panel.find_server("never made"))
    database.sql("UPDATE sync_lease SET expires_at = now()")
    api = start()
    api.sync()
    assert api.memory_on(node) == (1024, 1024)

    look_up_now(database)

    eventually(lambda: api.memory_on(node) == (1024, 0))
    assert (sorted(statuses(api)), len(writes(panel))) == (["cancelled", "fulfilled"], 2)


def test_a_server_that_appears_and_vanishes(panel, node, gateway, database):
    api, billing = gateway(sync_interval=0.05)
    hold = api.paid_hold("shop")
    node.wings = Wings(delay=0.7, unreachable=True)

    answers = at_once([partial(billing.create, name) for name in ("shop", "gateway")])

    assert [answer.status_code for answer in answers] == [504, 504]
    eventually(lambda: settled(database) and api.memory_on(node) == (0, 1024))
    assert statuses(api) == ["cancelled", "confirmed"]
    assert api.history(hold)[2:] == ["fulfilled", "reverted"]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelican_keeps_the_server_after_an_error_from_wings(panel, node, gateway):
    node.wings = Wings(error_status=409)
    api, billing = gateway()

    assert panel_error(billing.create()) == (500, "RequestException")

    eventually(lambda: statuses(api) == ["fulfilled"])
    assert (api.memory_on(node), api.node(node)["recent_failures"]) == ((1024, 0), 1)


def test_the_panels_refusal_ends_the_gateways_hold_but_not_a_shops(panel, node, gateway):
    api, billing = gateway()
    hold = api.hold(external_id="shop")

    for name in ("shop", "gateway"):
        answer = billing.create(name, name=None)
        assert answer.json()["errors"][0]["meta"]["source_field"] == "name"

    assert (statuses(api), api.get(hold)) == (["cancelled", "pending"], hold)
    assert api.memory_on(node) == (0, 1024)


def test_a_server_can_be_made_again_before_a_poll_sees_it_deleted(panel, node, gateway):
    api, billing = gateway()
    first = billing.created(memory=4096)
    panel.delete_server(panel.servers[first["id"]])

    assert billing.created(memory=4096)["id"] != first["id"]
    assert api.memory_on(node) == (4096, 0)


def test_the_panels_reply_is_passed_on_even_if_the_database_dies(panel, node, gateway, database):
    api, billing = gateway()
    panel.interceptor = lambda call, reply: (
        database.refuse_connections() if call.method == "POST" else None
    )

    billing.created()
    assert panel_error(billing.create("2")) == (503, "HttpException")
    assert billing.resize(panel.servers[1], memory=512).status_code == 503

    database.refuse_connections(False)
    eventually(lambda: api.try_sync().status_code == 200)
    eventually(lambda: (statuses(api), api.memory_on(node)) == (["fulfilled"], (1024, 0)))
