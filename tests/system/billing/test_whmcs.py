"""WHMCS's calls, through nginx and the gateway."""

import threading
from dataclasses import asdict

import httpx
import pytest

from tests.support.client import ports_of
from tests.support.replica import eventually
from tests.system.billing.modules import PLAN, Plan, failure, refused_orders, writes


def test_a_server_is_created_upgraded_and_terminated(panel, install, whmcs):
    eu, us = panel.add_location("eu"), panel.add_location("us")
    node = panel.add_node(location=eu, memory=6144)
    panel.add_node(location=us)
    api = install()
    hold = api.paid_hold("42", **asdict(PLAN))

    assert whmcs.create(41, eu, port_range=["25570-25571"]) in {(node.ip, 25570), (node.ip, 25571)}
    whmcs.upgrade(41, Plan(memory=4096))
    assert api.memory_on(node) == (4096, 2048)

    # The panel would allow both, since it cannot see the hold.
    assert failure(whmcs.upgrade, 41, Plan(memory=6144)).status == 400
    assert failure(whmcs.create, 43, eu).status == 400
    assert refused_orders(api) == [("build", "41"), ("create", "43")]

    assert whmcs.create(42, eu) == (node.ip, *ports_of(hold))
    assert (api.get(hold)["status"], api.memory_on(node)) == ("fulfilled", (6144, 0))

    # Staff rebuild a service by terminating it and creating it again, before any poll.
    whmcs.terminate(41)
    whmcs.create(41, eu)
    assert (len(writes(panel)), api.memory_on(node)) == (3, (4096, 0))

    # Any 400 would read as "no nodes". This Accept header must get JSON, not a redirect.
    invalid = failure(whmcs.create, "4" * 200, eu)
    assert (invalid.status, invalid.code) == (422, "ValidationException")
    assert api.memory_on(node) == (4096, 0)


def test_an_order_is_finished_after_whmcs_has_hung_up(panel, install, whmcs):
    eu = panel.add_location("eu")
    node = panel.add_node(memory=2048)
    api = install()
    hung_up = threading.Event()

    def slow_wings(call, reply):
        if reply.status == 201 and call.path == "/servers":
            hung_up.wait(30)

    panel.interceptor = slow_wings
    with pytest.raises(httpx.ReadTimeout):
        whmcs.create(41, eu)
    assert failure(whmcs.create, 42, eu).status == 400
    [hold] = api.reservations()
    assert hold["status"] == "confirmed"
    hung_up.set()

    eventually(lambda: [each["status"] for each in api.reservations()] == ["fulfilled"])
    assert whmcs.find(41)["node"] == node.id
    assert (len(writes(panel)), api.memory_on(node)) == (1, (2048, 0))
