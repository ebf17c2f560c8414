"""Why a host would want the gateway, and what the guide tells them to expect."""

import json
from collections import Counter
from functools import partial

from tests.support.client import at_once, http_client
from tests.support.replica import eventually
from tests.system.billing.modules import Failed, Paymenter, Plan, failure, writes

BUYERS, ROOM = 20, 5


def rush(module, location, services):
    def outcome(order):
        try:
            module.send(order)
        except Failed as failed:
            return failed.code
        return "sold"

    orders = [module.prepare(service, locations=[location]) for service in services]
    return Counter(at_once([partial(outcome, order) for order in orders]))


def test_a_rush_oversells_the_panel_and_not_the_gateway(panel, install, nginx, paymenter):
    eu, us = panel.add_location("eu"), panel.add_location("us")
    bare, guarded = (panel.add_node(ROOM * 2048, location=each, ports=200) for each in (eu, us))
    api = install()
    panel.commit_seconds = 1  # So that the rush overlaps on a busy machine too.

    direct = Paymenter(nginx.direct_url, panel.key)
    with direct.http:
        assert rush(direct, eu, range(100, 100 + BUYERS))["sold"] > ROOM
    assert panel.allocated(bare)["memory"] > bare.memory

    panel.commit_seconds = 0.2
    panel.requests.clear()
    outcomes = rush(paymenter, us, range(200, 200 + BUYERS))

    assert outcomes == {"sold": ROOM, "NoViableNodeException": BUYERS - ROOM}
    assert (len(writes(panel)), panel.allocated(guarded)["memory"]) == (ROOM, guarded.memory)
    assert api.memory_on(guarded, "us") == (guarded.memory, 0)


def test_from_observe_to_enforce_and_back(panel, install, nginx, paymenter, roost, replicas):
    node = panel.add_node(memory=4096)
    api = install("observe")
    with http_client(nginx.url) as anyone:
        check = anyone.get("/api/application/nodes/deployable", headers={"X-Roost-Hop": "1"})
    assert "RoostLoopException" in check.text
    paymenter.create(41)
    paymenter.upgrade(41, Plan(memory=8192))
    eventually(lambda: sum(each["type"] == "gateway.observed" for each in api.events()) == 2)

    report = json.loads(roost.output("gateway", "report", "--json"))
    assert (report["orders"]["seen"], report["orders"]["refused"]) == (1, 0)
    assert (report["resizes"]["refused"], report["oversold_nodes"]) == (1, {str(node.id): 1})

    replicas.pop().stop()
    down = failure(paymenter.upgrade, 41, Plan(memory=9000))
    assert (down.status, "Nothing was sent" in down.detail) == (502, True)

    install("enforce", when_down="pass")
    assert failure(paymenter.upgrade, 41, Plan(memory=9000)).code == "DisplayException"
    paymenter.upgrade(41, Plan(memory=6144))  # Still too much, but a decrease.

    replicas.pop().stop()
    paymenter.upgrade(41, Plan(memory=9000))
    assert panel.allocated(node)["memory"] == 9000


def test_a_panel_url_that_leads_through_the_split_is_named(panel, install, nginx, paymenter):
    node = panel.add_node()
    panel.add_server(node, external_id="40")
    api = install(panel_url=nginx.url)

    for looped in (
        failure(paymenter.create, 41),
        failure(paymenter.create, 42, node=node),
        failure(paymenter.upgrade, 40, Plan(memory=4096)),
    ):
        assert (looped.status, looped.code) == (508, "RoostLoopException")
        assert "ROOST_PANEL_URL" in looped.detail

    assert (writes(panel), api.memory_on(node)) == ([], (1024, 0))
