"""Servers that take more than their memory limit says: those with none, and those with overhead."""

from tests.support.billing import panel_error
from tests.support.client import limited_by, ok

NO_NODE = (400, "NoViableNodeException")


def with_overhead(memory, overhead):
    limits = {"memory": memory, "swap": 0, "disk": 1024, "io": 500, "cpu": 0}
    return {"limits": limits | {"overhead_memory": overhead}}


def test_orders_with_no_memory_limit_fill_a_node(panel, gateway):
    panel.add_node(memory=4096)
    _, billing = gateway()

    assert [billing.create(name, memory=0).status_code for name in "abc"] == [201, 201, 400]


def test_a_lifted_limit_is_still_charged_after_a_transfer_and_a_restart(panel, start, replicas):
    first, second = panel.add_node(memory=4096), panel.add_node(memory=4096)
    large, small = panel.add_server(first, memory=4096), panel.add_server(second, memory=512)
    api = start()

    large.memory = small.memory = 0
    api.poll()
    assert (api.memory_on(first), api.memory_on(second)) == ((4096, 0), (2048, 0))

    replicas.pop().stop()
    panel.transfer(large, second)
    api = start()
    api.sync()
    assert (api.memory_on(first), api.memory_on(second)) == ((0, 0), (6144, 0))

    large.memory = 1024
    api.poll()
    assert api.memory_on(second) == (3072, 0)


def test_a_lifted_server_grows_from_what_it_is_charged(panel, gateway):
    node = panel.add_node(memory=8192)
    server = panel.add_server(node, memory=4096)
    api, billing = gateway()

    assert billing.resize(server, memory=0).status_code == 200
    assert api.memory_on(node) == (4096, 0)
    assert limited_by(api.upgrade(server, memory=8193)) == ["memory"]
    upgrade = ok(api.upgrade(server, memory=8192), 201)
    assert api.memory_on(node) == (4096, 4096)

    assert billing.resize(server, memory=8192).status_code == 200
    assert (api.get(upgrade)["status"], api.memory_on(node)) == ("fulfilled", (8192, 0))


def test_overhead_is_charged_and_a_hold_is_fulfilled_by_the_limit_alone(panel, start):
    node = panel.add_node(memory=9216)
    api = start()
    paid = api.paid_hold(memory=4096)

    server = panel.add_server(node, memory=4096, overhead_memory=1024, external_id="1042")
    api.poll()
    assert (api.get(paid)["status"], api.memory_on(node)) == ("fulfilled", (5120, 0))
    assert api.node(node)["warnings"] == []

    upgrade = ok(api.upgrade(server, memory=8192), 201)
    assert api.memory_on(node) == (5120, 4096)
    server.memory = 8192
    api.poll()
    assert (api.get(upgrade)["status"], api.memory_on(node)) == ("fulfilled", (9216, 0))


def test_an_orders_overhead_needs_room_too(panel, gateway):
    node = panel.add_node(memory=5120)
    api, billing = gateway()
    paid = api.paid_hold(memory=4096)

    assert panel_error(billing.create("other", **with_overhead(1024, 1))) == NO_NODE
    assert panel_error(billing.create(**with_overhead(4096, 1025))) == NO_NODE
    billing.created(**with_overhead(4096, 1024))

    assert (api.get(paid)["status"], api.memory_on(node)) == ("fulfilled", (5120, 0))


def test_a_resizes_overhead_needs_room_too(panel, gateway):
    node = panel.add_node(memory=5120)
    server = panel.add_server(node, memory=4096, overhead_memory=0)
    api, billing = gateway()

    assert billing.resize(server, overhead_memory=1025).status_code == 400
    assert billing.resize(server, overhead_memory=1024).status_code == 200
    assert api.memory_on(node) == (5120, 0)
    assert billing.resize(server, memory=4097).status_code == 400
    assert billing.resize(server, memory=5120, overhead_memory=0).status_code == 200
    assert api.memory_on(node) == (5120, 0)
