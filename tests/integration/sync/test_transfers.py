"""Seeing the transfers that staff start in the panel, and following them to their end."""

import pytest

from app.demo.panel import Reply
from tests.support.faults import paths


@pytest.fixture
def moving(database):
    """Each moving server's target and its allocations there, as the mirror has them."""

    def read():
        rows = database.sql("SELECT * FROM servers WHERE moving_to IS NOT NULL")
        return {row["id"]: (row["moving_to"], row["moving_to_allocations"]) for row in rows}

    return read


@pytest.mark.parametrize("flavour", ["pterodactyl", "pterodactyl2", "pelican"])
def test_a_transfer_is_seen_at_the_first_read_and_followed_by_polls(panel, start, moving):
    # The target is on the first page, and the source on the second.
    target, *_, source = [panel.add_node(ports=0) for _ in range(17)]
    panel.add_ports(target, 150)
    panel.add_ports(source, 2)
    server = panel.add_server(source, memory=4096, allocations=[151, 152])
    panel.begin_transfer(server, target, [7, 9])

    api = start()
    assert moving() == {server.id: (target.id, [7, 9])}
    assert (api.memory_on(source), api.memory_on(target)) == ((4096, 0), (0, 4096))

    panel.fail_transfer(server)
    api.poll()
    assert (moving(), api.node(target)["free_ports"], api.memory_on(target)) == ({}, 150, (0, 0))

    panel.begin_transfer(server, target, [3, 4])
    api.sync()
    server.memory = 2048  # A read of the source alone says nothing of the transfer.
    api.poll()
    assert moving() == {server.id: (target.id, [3, 4])}

    panel.finish_transfer(server)
    api.poll()
    assert moving() == {}
    assert (api.memory_on(source), api.memory_on(target)) == ((0, 0), (2048, 0))


def test_extra_ports_cost_no_request_and_a_poll_watches_one_target(panel, start, database):
    source, *targets = [panel.add_node() for _ in range(4)]
    servers = [panel.add_server(source, allocations=[n, n + 10]) for n in (1, 2, 3)]
    api = start()
    assert paths(panel) == ["/nodes", "/locations", "/servers", "/nodes"]
    owned = database.sql("SELECT id FROM allocations WHERE server_id = 2 ORDER BY id")
    assert [row["id"] for row in owned] == [2, 12]

    for server, target in zip(servers, targets, strict=True):
        panel.begin_transfer(server, target)
    api.sync()
    for target in targets:
        panel.requests.clear()
        api.poll()
        node = f"/nodes/{target.id}"
        assert paths(panel) == ["/nodes", "/servers", node, f"{node}/allocations"]


def test_a_failed_look_up_or_an_arrival_in_mid_read_frees_nothing(panel, start, moving):
    server, target = panel.add_server(panel.add_node()), panel.add_node()
    panel.begin_transfer(server, target, [21])
    api = start()

    def on_look_up(act):
        panel.interceptor = lambda call, reply: act(reply) if "allocations" in call.path else None

    on_look_up(lambda reply: Reply(200, b"<html>"))
    api.poll()
    assert moving() == {server.id: (target.id, [21])}

    def show_it_arrived(reply):
        return Reply(200, reply.body.replace(b'"node":1', b'"node":2'))

    on_look_up(show_it_arrived)
    api.poll()
    assert moving() == {server.id: (target.id, [21])}


@pytest.mark.parametrize("flavour", ["pelican"])
def test_ports_left_by_a_cancelled_transfer_give_way_to_the_next_one(panel, start, moving):
    source, target, abandoned = [panel.add_node() for _ in range(3)]
    server = panel.add_server(source)
    panel.assign(panel.allocations_on(abandoned)[0], server)
    api = start()

    panel.begin_transfer(server, target, [21])
    api.sync()
    api.sync()

    assert moving() == {server.id: (target.id, [21])}


@pytest.mark.parametrize("flavour", ["pterodactyl2"])
def test_pterodactyl_2_tells_a_stray_port_from_a_transfer(panel, start, moving):
    server, other = panel.add_server(panel.add_node()), panel.add_node()
    panel.assign(panel.allocations_on(other)[0], server)

    assert (start().node(other)["free_ports"], moving()) == (19, {})
