"""Calls that meet a change in the panel or the shop, made just before them or while they last."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from app.demo.panel import Reply, Wings
from app.reservations import unit_of_work
from tests.support import seams
from tests.support.billing import deploy, panel_error, writes
from tests.support.calls import settled, slow
from tests.support.client import limited_by, ok, refusal
from tests.support.faults import HTML, stall_first
from tests.support.replica import eventually


def test_a_create_keeps_its_node_when_a_server_with_its_id_comes_and_goes_elsewhere(panel, gateway):
    node, other = panel.add_node(memory=4096), panel.add_node(memory=1024)
    api, billing = gateway()

    with slow(panel, partial(billing.create, memory=4096)):
        namesake = panel.add_server(other, external_id="1042")
        api.poll()
        assert limited_by(api.reserve()) == ["memory"]
        panel.delete_server(namesake)
        api.poll()
        assert (api.memory_on(node), api.memory_on(other)) == ((0, 4096), (0, 0))

    assert [hold["status"] for hold in api.reservations()] == ["fulfilled"]


@pytest.mark.parametrize("namesake", ["another order's", "made by hand", "linked by hand"])
def test_a_refused_order_is_not_taken_to_have_made_the_server_with_its_id(namesake, panel, gateway):
    node, far = panel.add_node(), panel.add_node(location=panel.add_location("us"))
    old = panel.add_server(node, memory=8192)
    api, billing = gateway()
    hold = api.paid_hold(memory=8192)

    with slow(panel, partial(billing.create, memory=8000)) as order:
        if namesake == "linked by hand":
            old.external_id = "1042"
        elif namesake == "made by hand":
            panel.add_server(node, memory=8192, external_id="1042")
        else:
            panel.add_server(far, memory=1024, external_id="1042")
        api.sync()

    status = "confirmed" if namesake == "another order's" else "fulfilled"
    assert order.result().status_code == 422
    assert (api.get(hold)["status"], api.get(hold)["memory"]) == (status, 8192)


def test_a_retry_and_not_the_lost_call_decides_what_was_sold(panel, gateway):
    panel.add_node()
    api, billing = gateway()
    hold = api.paid_hold(memory=4096)
    panel.interceptor = lambda call, reply: Reply(504, b"", HTML) if reply.status == 422 else None
    assert billing.create(memory=1024, name=None).status_code == 504

    billing.created(memory=4096)

    assert (api.get(hold)["status"], api.get(hold)["memory"]) == ("fulfilled", 4096)


def test_a_hold_cannot_go_to_another_order_while_its_server_is_being_made(panel, gateway):
    node = panel.add_node(memory=4096)
    api, billing = gateway()
    hold = api.hold(memory=4096, external_id="1042")

    with slow(panel, partial(billing.create, memory=4096)):
        assert refusal(api.edit(hold, external_id="2")) == (503, "busy")
        assert refusal(api.confirm(hold, external_id="2")) == (503, "busy")
        ok(api.confirm(hold, external_id="1042"))

    assert api.memory_on(node) == (4096, 0)


def test_only_the_port_that_the_panel_refused_is_taken_to_be_gone(panel, gateway):
    node = panel.add_node()
    neighbour = panel.add_server(node, allocations=[1])
    api, billing = gateway()
    hold = api.paid_hold()
    panel.assign(panel.allocations[2], neighbour)
    ports = {"default": hold["allocations"][0]["id"], "additional": [2]}

    assert billing.create(allocation=ports).status_code == 422

    assert (api.get(hold), api.history(hold)) == (hold, ["created", "confirmed"])


@pytest.mark.parametrize("flavour", ["pelican"])
def test_a_server_that_could_not_be_recognised_is_not_made_again(panel, gateway, database):
    panel.add_node(ports=0, tags=["eu"], memory=65536).wings = Wings(error_status=409)
    panel.add_node(ports=0, tags=["bots"])
    api, billing = gateway()
    api.policy(eggs={"1": {"ports": {"count": 0}}})

    assert billing.create(None).status_code == 500

    eventually(lambda: settled(database))
    assert len(panel.servers) == 1


def test_a_held_order_for_a_location_with_no_node_is_refused(panel, gateway):
    panel.add_node()
    api, billing = gateway()
    hold = api.paid_hold()

    assert panel_error(billing.create(deploy=deploy(9))) == (400, "NoViableNodeException")
    assert (api.get(hold), writes(panel)) == (hold, [])


@pytest.mark.parametrize("named", [False, True])
def test_a_drained_node_takes_its_holds_larger_order_if_it_has_the_room(named, panel, gateway):
    node = panel.add_node(memory=4096)
    api, billing = gateway()
    hold, _ = api.paid_hold(), api.hold()
    api.policy(nodes={node.id: {"drain": True}})
    where = {"allocation": {"default": hold["allocations"][0]["id"]}} if named else {}

    assert billing.create(memory=3073, **where).status_code == 400
    assert billing.created(memory=3072, **where)["node"] == node.id


def test_holds_on_an_overfull_node_are_served_for_as_long_as_their_servers_fit(panel, gateway):
    node = panel.add_node(memory=4096)
    server = panel.add_server(node)
    api, billing = gateway()
    api.paid_hold("1"), api.paid_hold("2")
    ok(api.confirm(ok(api.upgrade(server, memory=2048), 201)))
    panel.add_server(node, memory=2048)
    api.poll()

    with slow(panel, partial(billing.create, "1")) as first:
        assert billing.create("2").status_code == 400
        assert billing.resize(server, memory=2048).status_code == 400

    assert (first.result().status_code, panel.allocated(node)["memory"]) == (201, 4096)


def test_a_resize_is_judged_on_the_node_that_its_server_has_just_reached(panel, gateway):
    source, target = panel.add_node(memory=65536), panel.add_node(memory=2048)
    server = panel.add_server(source)
    api, billing = gateway()
    panel.transfer(server, target)

    assert billing.resize(server, memory=4096).status_code == 400
    ok(billing.resize(server, memory=2048))
    api.poll()
    assert (api.memory_on(source), api.memory_on(target)) == ((0, 0), (2048, 0))


def test_a_resize_is_not_judged_by_a_size_that_its_server_has_since_lost(panel, gateway):
    node = panel.add_node(memory=8192)
    server = panel.add_server(node, memory=8192)
    _, billing = gateway()
    rendered, release = stall_first(panel, lambda call: call.path == "/servers/1")

    with ThreadPoolExecutor() as threads:
        late = threads.submit(billing.resize, server, memory=8000)
        assert rendered.wait(20)
        ok(billing.resize(server, memory=1024))
        billing.created(memory=7168)
        release.set()

    assert (late.result().status_code, panel.allocated(node)["memory"]) == (400, 8192)


def test_a_refused_resize_leaves_nothing_on_the_target_of_a_transfer(panel, gateway):
    source = panel.add_node()
    target = panel.add_node(location=panel.add_location("us"))
    server = panel.add_server(source)
    panel.begin_transfer(server, target)
    api, billing = gateway()

    assert billing.resize(server, memory=4096, allocation=999).status_code == 422

    assert api.memory_on(target, "us") == (0, 1024)


def test_a_module_that_rounds_an_upgrade_down_fulfils_it(panel, gateway):
    node = panel.add_node()
    server = panel.add_server(node, memory=3900)
    api, billing = gateway()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=4096), 201)))

    ok(billing.resize(server, disk=server.disk + 1))
    assert api.get(upgrade) == upgrade | {"server": api.get(upgrade)["server"]}
    ok(billing.resize(server, memory=4000))

    assert (api.get(upgrade)["status"], api.memory_on(node)) == ("fulfilled", (4000, 0))


def test_an_order_does_not_look_at_the_other_holds(panel, gateway, monkeypatch):
    panel.add_node(memory=65536)
    api, billing = gateway()
    ok(api.cart(*[{}] * 15), 201)
    assessed = seams.count_calls(monkeypatch, unit_of_work, "risk_to")

    billing.created()

    assert 0 < len(assessed) < 15


def test_a_shops_call_hands_no_hold_to_a_server_that_the_panel_may_take_back(panel, gateway):
    node = panel.add_node(memory=8192)
    api, billing = gateway()
    hold = api.paid_hold(memory=8192)
    node.wings = Wings(delay=1.5, unreachable=True)

    with ThreadPoolExecutor() as threads:
        threads.submit(billing.create, memory=1024)
        eventually(lambda: panel.servers)
        api.poll()
        ok(api.confirm(hold))
        ok(api.edit(hold, metadata={}))
        assert limited_by(api.reserve()) == ["memory"]

    assert (api.get(hold), api.memory_on(node)) == (hold, (0, 8192))
