"""A read that began later may have reached the panel first. It must not free what the other saw."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.client import ok
from tests.support.faults import is_page, stall_first
from tests.support.replica import eventually


@pytest.fixture
def overlap(panel):
    """Make a change that a full read sees, and that a later read of the node, applied last, misses.

    That node gets a server of 1 MiB, so that a poll has it read.
    """

    def run(api, node, change, is_seen):
        page_has_begun, changed = Event(), Event()
        panel.on_arrival = lambda call: is_page(call) and (page_has_begun.set(), changed.wait(20))
        rendered, release = stall_first(panel, lambda call: call.path == f"/nodes/{node.id}")
        with ThreadPoolExecutor() as aside:
            full_read = aside.submit(api.sync)
            assert page_has_begun.wait(10)
            panel.add_server(node, memory=1)
            poll = aside.submit(api.poll)
            assert rendered.wait(10)
            change()
            changed.set()
            eventually(is_seen)
            release.set()
            full_read.result(), poll.result()

    return run


def test_an_upgrade_is_not_undone(panel, start, overlap):
    node = panel.add_node()
    server = panel.add_server(node, memory=1000)
    api = start()
    upgrade = ok(api.confirm(ok(api.upgrade(server, memory=1500), 201)))

    overlap(
        api,
        node,
        lambda: setattr(server, "memory", 1500),
        lambda: api.get(upgrade)["status"] == "fulfilled",
    )

    assert api.memory_on(node) == (1501, 0)


def test_a_new_server_keeps_its_ports(panel, start, overlap):
    node = panel.add_node(ports=5)
    api = start()

    overlap(
        api,
        node,
        lambda: panel.add_server(node, memory=1000, allocations=[4, 5]),
        lambda: api.memory_on(node) == (1001, 0),
    )

    assert api.node(node)["free_ports"] == 2


def test_a_transfer_keeps_its_room_and_ports_on_the_target(panel, start, overlap):
    target = panel.add_node(ports=5)
    server = panel.add_server(panel.add_node(), memory=1000)
    api = start()

    overlap(
        api,
        target,
        lambda: panel.begin_transfer(server, target, [5]),
        lambda: api.memory_on(target) == (1, 1000),
    )

    assert (api.memory_on(target), api.node(target)["free_ports"]) == ((1, 1000), 3)


def test_a_port_that_a_server_has_gained_stays_taken(panel, start, overlap):
    node = panel.add_node(ports=5)
    server = panel.add_server(node)
    api = start()

    overlap(
        api,
        node,
        lambda: panel.assign(panel.allocations[5], server),
        lambda: api.node(node)["free_ports"] == 2,
    )

    assert api.node(node)["free_ports"] == 2
