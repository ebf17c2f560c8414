"""Paid orders that need not fail: dead nodes, closed nodes, and ports that were unknown."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest

from app.demo.panel import Reply, Wings
from tests.support.billing import deploy, panel_error, writes
from tests.support.calls import settled
from tests.support.client import ok, ports_of
from tests.support.faults import is_page, stall_first
from tests.support.replica import eventually

DEAD = Wings(unreachable=True)
INVALID = (422, "ValidationException")


def statuses(api):
    return [hold["status"] for hold in api.reservations()]


@pytest.mark.parametrize(
    ("flavour", "wings"),
    [("pterodactyl", DEAD), ("pterodactyl", Wings(error_status=401)), ("pelican", DEAD)],
)
def test_no_order_fails_for_one_dead_node(wings, panel, gateway):
    """pterodactyl/whmcs 103. Wings' own 401 or 429 is the node failing, not the key."""
    emptiest, working = panel.add_node(memory=65536), panel.add_node(memory=8192)
    emptiest.wings = wings
    api, billing = gateway()

    servers = [billing.created(name) for name in ("1", None, "a/b", "4")]

    assert [server["node"] for server in servers] == [working.id] * 4
    assert (statuses(api), len(panel.servers)) == (["fulfilled"] * 4, 4)
    assert (api.memory_on(emptiest), api.memory_on(working)) == ((0, 0), (4096, 0))
    assert len(writes(panel)) == 4 + 3, "after three failures it is no longer tried first"


def test_three_nodes_at_most_are_tried_and_a_named_port_is_not_moved(panel, gateway):
    nodes = [panel.add_node(memory=65536 - n) for n in range(4)]
    for node in nodes[:3]:
        node.wings = DEAD
    api, billing = gateway()

    assert panel_error(billing.create("1")) == (504, "DaemonConnectionException")
    assert billing.create("2", allocation={"default": 1}).status_code == 504

    assert (len(writes(panel)), statuses(api)) == (4, ["cancelled"] * 2)
    assert [api.node(node)["recent_failures"] for node in nodes] == [2, 1, 1, 0]
    assert [api.memory_on(node) for node in nodes] == [(0, 0)] * 4


@pytest.mark.parametrize("flavour", ["pelican"])
@pytest.mark.parametrize("name", ["1042", None, "a/b"])
def test_a_server_that_was_left_behind_is_not_made_again(name, panel, gateway, database):
    panel.add_node(memory=65536).wings = Wings(error_status=409)
    panel.add_node()
    api, billing = gateway()

    assert panel_error(billing.create(name)) == (500, "RequestException")

    eventually(lambda: settled(database))
    assert (statuses(api), len(writes(panel))) == (["fulfilled"], 1)


def test_a_late_read_of_a_server_that_was_taken_back_leaves_the_hold_alone(panel, gateway):
    node = panel.add_node(memory=4096)
    node.wings = Wings(delay=1.5, unreachable=True)
    api, billing = gateway()
    hold = ok(api.confirm(api.hold(memory=4096, external_id="1042")))
    rendered, release = stall_first(panel, lambda call: is_page(call) and panel.servers)

    with ThreadPoolExecutor() as aside:
        order = aside.submit(billing.create, "1042", memory=1024)
        eventually(lambda: panel.servers)
        read = aside.submit(api.sync)
        assert rendered.wait(10)
        assert order.result().status_code == 504
        release.set()
        read.result()

    assert api.events(type="reservation.fulfilled") == []
    assert (api.get(hold)["status"], api.reserve(memory=1024).status_code) == ("confirmed", 409)


@pytest.mark.parametrize("is_held", [True, False])
def test_an_order_goes_elsewhere_though_its_sender_was_taken_for_dead(
    is_held, panel, gateway, database, monkeypatch
):
    """A read then settles the call on seeing a server that the panel is about to take back."""
    monkeypatch.setattr("app.provisioning.calls.SENDER_TIMEOUT", timedelta(0))
    dead, working = panel.add_node(memory=65536), panel.add_node()
    api, billing = gateway()
    if is_held:
        api.paid_hold()
    dead.wings, has_been_read = DEAD, Event()
    monkeypatch.setattr(
        "app.demo.panel.wings.answers", lambda wings: has_been_read.wait(10) and wings is not DEAD
    )

    with ThreadPoolExecutor() as aside:
        order = aside.submit(billing.create)
        eventually(lambda: panel.servers)
        api.sync()
        assert settled(database)
        has_been_read.set()

    assert ok(order.result(), 201)["attributes"]["node"] == working.id
    assert (api.memory_on(dead), api.memory_on(working)) == ((0, 0), (1024, 0))


def test_a_failed_order_says_why_no_other_node_was_tried(panel, gateway):
    panel.add_node(memory=65536).wings = DEAD
    panel.add_node(memory=512)
    api, billing = gateway()

    assert billing.create().status_code == 504

    [event] = api.events(type="gateway.failed")
    assert event["data"]["stopped_by"] == "no_capacity"
    assert "the most that fits with the rest of the request is 512 MiB" in event["data"]["detail"]


def test_an_order_is_not_sent_again_if_the_look_up_fails(panel, gateway, database):
    panel.add_node(memory=65536).wings = DEAD
    panel.add_node()
    api, billing = gateway()
    panel.interceptor = lambda call, reply: Reply(502) if "external" in call.path else None

    assert billing.create().status_code == 504

    eventually(lambda: settled(database))
    assert (statuses(api), len(writes(panel))) == (["cancelled"], 1)


def test_a_shops_hold_follows_its_order_off_a_dead_node(panel, gateway):
    dead, working = panel.add_node(memory=65536), panel.add_node()
    api, billing = gateway()
    hold, dead.wings = api.paid_hold(), DEAD

    assert billing.created()["node"] == working.id

    assert api.history(hold)[2:] == ["moved", "fulfilled"]
    assert (api.memory_on(dead), api.memory_on(working)) == ((0, 0), (1024, 0))


@pytest.mark.parametrize("closure", ["drained", "in_maintenance"])
def test_a_closed_node_takes_its_holds_orders_only_if_no_other_has_room(closure, panel, gateway):
    closed = panel.add_node()
    api, billing = gateway()
    holds = [api.paid_hold(name) for name in "123"]
    spare = panel.add_node(memory=1024)
    closed.maintenance_mode = closure == "in_maintenance"
    api.policy(nodes={closed.id: {"drain": closure == "drained"}})
    api.poll()
    assert {api.get(hold)["at_risk"] for hold in holds} == {f"node_{closure}"}

    named = {"default": holds[0]["allocations"][0]["id"]}
    servers = billing.created("1", allocation=named), billing.created("2"), billing.created("3")

    assert [server["node"] for server in servers] == [closed.id, spare.id, closed.id]


def test_ports_that_staff_have_just_added_or_freed_can_be_ordered(panel, gateway):
    node = panel.add_node(ports=2)
    neighbour = panel.add_server(node, allocations=[1, 2])
    _, billing = gateway()
    panel.add_ports(node, range(27000, 27006))

    server = billing.created("1", deploy=deploy(port_range=["27000-27005"]))
    assert 27000 <= panel.allocations[server["allocation"]].port <= 27005
    assert neighbour.allocation_id == 1
    panel.allocations[2].server_id = None
    billing.created("2", allocation={"default": 2})

    pages = sum(call.path == "/nodes" and "include" in call.query for call in panel.requests)
    assert pages == 1, "only that node was read again"


def test_a_port_on_a_private_node_can_be_named_if_there_is_room(panel, gateway):
    private = panel.add_node(memory=1024, public=False)
    _, billing = gateway()

    assert billing.create("1").status_code == 400
    assert billing.created("2", allocation={"default": 1})["node"] == private.id
    assert billing.create("3", allocation={"default": 2}).status_code == 400


def test_ports_named_beside_deploy_are_checked_and_given(panel, gateway):
    small, _ = panel.add_node(memory=4096, ports=4), panel.add_node(memory=65536)
    panel.add_server(small, allocations=[4])
    api, billing = gateway()

    def create(name, *ids):
        return billing.create(name, deploy=deploy(), allocation={"additional": list(ids)})

    server = panel.servers[ok(create("1", 1, 2), 201)["attributes"]["id"]]
    assert [port.id for port in panel.allocations_of(server)] == [1, 2, 3]
    assert (server.allocation_id, api.node(small)["free_ports"]) == (3, 0)
    assert create("2", 4).status_code in (400, 422)
    assert len(writes(panel)) == 1


def test_the_ports_of_a_build_call_are_checked_and_recorded(panel, gateway):
    """pterosync 16."""
    node = panel.add_node(ports=6)
    server = panel.add_server(node, allocations=[1])
    api, billing = gateway()
    hold = api.hold(ports={"ranges": ["25570"]})

    refused = billing.resize(server, add_allocations=[2, hold["allocations"][0]["id"]])
    assert panel_error(refused) == INVALID
    ok(billing.resize(server, allocation=2, add_allocations=[2, 3, 999], remove_allocations=[1]))

    assert sorted(ports_of(api.hold(ports={"count": 2}))) == [25568, 25569]
    api.poll()
    assert ports_of(api.hold()) == [25565]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_pelican_makes_a_server_with_no_port_if_the_policy_says_none(panel, gateway):
    """Pterodactyl 2754."""
    first = panel.add_node(memory=1024, ports=0, tags=["eu"])
    api, billing = gateway()
    api.policy(eggs={"1": {"ports": {"count": 0}}})
    api.hold(egg=1)  # on the node that the panel would choose
    second = panel.add_node(ports=0, tags=["bots"])
    api.poll()

    servers = [billing.created(name, deploy=deploy(tags=[])) for name in ("1", None)]

    assert [server["allocation"] for server in servers] == [None, None]
    assert {hold["node_id"] for hold in api.reservations(status="fulfilled")} == {second.id}
    assert {server["node"] for server in servers} == {second.id}
    assert api.memory_on(first) == (0, 1024)


def test_holds_that_swapped_for_a_refused_order_go_back(panel, gateway):
    panel.add_node(memory=1024, ports=1), panel.add_node(memory=1024, ports=1)
    api, billing = gateway()
    first, second = api.paid_hold("1"), api.paid_hold("2")
    the_others = {"default": second["allocations"][0]["id"]}

    assert billing.create("1", allocation=the_others, name=None).status_code == 422
    assert (api.get(first), api.get(second)) == (first, second)

    assert billing.created("1", allocation=the_others)["node"] == second["node_id"]
    assert billing.created("2")["node"] == first["node_id"]
