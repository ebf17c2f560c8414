"""Paymenter's calls, through nginx and the gateway."""

from dataclasses import asdict

import pytest

from tests.support.client import ports_of
from tests.system.billing.modules import PLAN, Plan, failure, ports_on_panel, refused_orders, writes

PORT_ARRAY = ["SERVER_PORT", "QUERY_PORT"]
NO_NODE = (400, "NoViableNodeException")


def test_a_deployed_server_is_created_upgraded_and_terminated(panel, install, paymenter):
    eu, us, ap = (panel.add_location(short) for short in ("eu", "us", "ap"))
    panel.add_node(location=eu, maintenance_mode=True)  # The panel itself would use it.
    node = panel.add_node(location=us, memory=4096)
    far = panel.add_node(location=ap, memory=2048)
    api = install()
    assert paymenter.check_connection()["data"] == []

    server_id, identifier = paymenter.create(41, locations=[eu, us])

    server = panel.servers[server_id]
    assert (server.identifier, server.node_id) == (identifier, node.id)
    assert server.environment["MAP"] == "world"
    assert "deploy" not in writes(panel)[0].body
    assert api.memory_on(node, "us") == (2048, 0)

    paymenter.upgrade(41, Plan(memory=4096))
    assert (server.memory, api.memory_on(node, "us")) == (4096, (4096, 0))

    too_large = failure(paymenter.upgrade, 41, Plan(memory=8192))
    assert (too_large.status, too_large.code, server.memory) == (400, "DisplayException", 4096)
    full = failure(paymenter.create, 42, locations=[eu, us])
    assert (full.status, full.code, len(writes(panel))) == (*NO_NODE, 1)
    assert "memory" in full.detail
    assert refused_orders(api) == [("build", "41"), ("create", "42")]

    paymenter.create(42)  # No location means any.
    assert panel.find_server("42").node_id == far.id

    paymenter.upgrade(41, Plan(memory=1024))
    assert api.memory_on(node, "us") == (1024, 0)

    paymenter.terminate(41)
    api.poll()
    assert api.memory_on(node, "us") == (0, 0)


def test_a_pinned_node_is_used_until_it_is_full(panel, install, paymenter):
    roomy, pinned = panel.add_node(memory=65536), panel.add_node(memory=8192)
    api = install()
    api.policy(defaults={"cpu_threads": 2, "cpu_overallocate": 0})
    hold = api.paid_hold("41", **asdict(PLAN))
    assert hold["node_id"] == roomy.id

    paymenter.create(41, node=pinned)  # The shop's hold follows the order.
    paymenter.create(42, node=pinned)

    assert (api.get(hold)["status"], api.get(hold)["node_id"]) == ("fulfilled", pinned.id)
    assert (api.memory_on(roomy), api.memory_on(pinned)) == ((0, 0), (4096, 0))
    # The list of nodes knows nothing of CPU, so this is caught on the create.
    no_cpu = failure(paymenter.create, 43, node=pinned)
    assert (no_cpu.path, no_cpu.status, no_cpu.code) == ("servers", *NO_NODE)

    paymenter.upgrade(41, Plan(memory=6144))
    with pytest.raises(LookupError):
        paymenter.create(43, node=pinned)

    paymenter.terminate(42)
    api.poll()
    paymenter.create(43, node=pinned)
    assert (api.memory_on(roomy), api.memory_on(pinned)) == ((0, 0), (8192, 0))


def test_a_port_array_gets_the_best_node_and_ports_that_nobody_holds(panel, install, paymenter):
    eu = panel.add_location("eu")
    best, _ = panel.add_node(memory=65536), panel.add_node(memory=4096)
    api = install()
    stranger = api.hold(memory=512, ports={"count": 3})
    assert stranger["node_id"] == best.id

    paymenter.create(41, locations=[eu], port_array=PORT_ARRAY)

    server, ports = panel.find_server("41"), ports_on_panel(panel, 41)
    assert server.node_id == best.id
    assert [server.environment[name] for name in PORT_ARRAY] == ports
    assert set(ports).isdisjoint(ports_of(stranger))
    assert ports_of(api.get(stranger)) == ports_of(stranger)

    # Two orders that read the list at once choose alike, and the gateway may change neither.
    first, second = (paymenter.prepare(each, port_array=PORT_ARRAY) for each in (42, 43))
    paymenter.send(first)
    loser = failure(paymenter.send, second)
    assert (loser.status, len(writes(panel)), refused_orders(api)) == (422, 2, [("create", "43")])
    paymenter.create(43, port_array=PORT_ARRAY)

    paymenter.upgrade(41, Plan(memory=4096))
    assert (ports_on_panel(panel, 41), api.memory_on(best)) == (ports, (8192, 512))
    paymenter.terminate(41)
    api.poll()
    assert api.memory_on(best) == (4096, 512)


@pytest.mark.parametrize("style", ["deploy", "pinned", "port_array"])
def test_the_last_slots_go_to_those_who_hold_them(panel, install, paymenter, style):
    node = panel.add_node(memory=4096, ports=4)
    api = install()
    where = {"deploy": {}, "pinned": {"node": node}, "port_array": {"port_array": PORT_ARRAY}}[
        style
    ]
    count = 2 if style == "port_array" else 1
    holds = {each: api.paid_hold(each, **asdict(PLAN), ports={"count": count}) for each in "12"}

    for plan in (PLAN, Plan(memory=1024)):  # The panel sees an empty node.
        latecomer = failure(paymenter.create, 3, plan, **where)
        assert (latecomer.status, latecomer.code) == NO_NODE
    assert writes(panel) == []

    for service in "21":  # The module takes the first free ports, which the other buyer holds.
        paymenter.create(service, **where)
        hold = api.get(holds[service])
        assert (hold["status"], ports_of(hold)) == ("fulfilled", ports_on_panel(panel, service))
        if style == "deploy":
            assert ports_of(hold) == ports_of(holds[service])

    assert api.memory_on(node) == (4096, 0)
    assert len(api.reservations()) == 2


def test_a_buyers_own_hold_does_not_hide_the_last_ports(panel, install, paymenter):
    panel.add_node(ports=3)  # Room for more servers, but only one port that is not held.
    api = install()
    hold = api.paid_hold("41", **asdict(PLAN), ports={"count": 2})

    paymenter.create(41, port_array=PORT_ARRAY)

    assert api.get(hold)["status"] == "fulfilled"


def test_buyers_who_hold_the_last_slots_of_two_nodes_both_get_one(panel, install, paymenter):
    nodes = [panel.add_node(memory=2048) for _ in range(2)]
    api = install()
    holds = [api.paid_hold(each, **asdict(PLAN), ports={"count": 2}) for each in "12"]
    # Every buyer is shown the same list and takes its first node. Start with the other's buyer.
    offered = paymenter.prepare(1, port_array=PORT_ARRAY)["allocation"]["default"]
    holds.sort(key=lambda hold: hold["node_id"] == panel.allocations[offered].node_id)

    for hold in holds:
        paymenter.create(hold["external_id"], port_array=PORT_ARRAY)

    assert [api.memory_on(node) for node in nodes] == [(2048, 0), (2048, 0)]


def test_an_upgrade_that_the_shop_holds_gets_the_last_room(panel, install, paymenter):
    node = panel.add_node(memory=6144)
    api = install()
    paymenter.create(41)
    paymenter.create(42)
    hold = api.upgrade(panel.find_server("41"), memory=4096).json()

    assert failure(paymenter.upgrade, 42, Plan(memory=4096)).status == 400
    paymenter.upgrade(41, Plan(memory=4096))

    assert (api.get(hold)["status"], api.memory_on(node)) == ("fulfilled", (6144, 0))
