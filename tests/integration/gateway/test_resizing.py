"""`PATCH /servers/{id}/build` under `enforce`."""

from collections import Counter
from functools import partial

import pytest

from tests.support.billing import panel_error, writes
from tests.support.client import at_once, ok

NO_ROOM = (400, "DisplayException")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=16384)


def nested(memory):
    return {"memory": memory, "swap": 0, "disk": 1024, "io": 500, "cpu": 0}


def test_only_the_increase_must_fit(panel, node, gateway):
    """Paymenter 901."""
    server = panel.add_server(node, memory=12288, external_id="7")
    api, billing = gateway()

    assert panel_error(billing.resize(server, memory=18432)) == NO_ROOM
    assert panel_error(billing.resize(server, memory=1, limits=nested(18432))) == NO_ROOM
    assert writes(panel) == []
    assert api.events(type="gateway.refused")[0]["data"]["external_id"] == "7"

    ok(billing.resize(server, memory="16384"))
    [upgrade] = api.reservations()
    assert (upgrade["kind"], upgrade["status"]) == ("upgrade", "fulfilled")
    assert api.memory_on(node) == (16384, 0)


def test_a_decrease_passes_on_an_overfull_node_with_stale_data(panel, node, gateway, database):
    server = panel.add_server(node, memory=32768)
    api, billing = gateway()
    database.age_mirror(3601)

    assert panel_error(billing.resize(server, disk=2048)) == (503, "HttpException")
    ok(billing.resize(server, memory=20000))

    assert (api.memory_on(node), api.reservations()) == ((20000, 0), [])


def test_a_shops_upgrade_is_used_even_with_stale_data(panel, node, gateway, database):
    server = panel.add_server(node, memory=8192)
    api, billing = gateway()
    upgrade = ok(api.upgrade(server, memory=16384), 201)
    database.age_mirror(3601)

    ok(billing.resize(server, memory=16384))

    assert [(h["id"], h["status"]) for h in api.reservations()] == [(upgrade["id"], "fulfilled")]


def test_two_servers_cannot_both_take_the_last_room(panel, node, gateway):
    servers = [panel.add_server(node, memory=6144) for _ in range(2)]
    api, billing = gateway()

    answers = at_once([partial(billing.resize, server, memory=10240) for server in servers])

    assert Counter(answer.status_code for answer in answers) == {200: 1, 400: 1}
    assert api.memory_on(node) == (16384, 0)


def test_it_goes_by_what_the_panel_says_the_server_is_now(panel, node, gateway):
    api, billing = gateway()
    unmirrored = panel.add_server(node, memory=16000)

    assert panel_error(billing.resize(unmirrored, memory=16385)) == NO_ROOM
    assert api.memory_on(node) == (16000, 0)
    panel.delete_server(unmirrored)
    assert panel_error(billing.resize(unmirrored)) == (404, "NotFoundHttpException")


@pytest.mark.parametrize("flavour", ["pelican"])
def test_a_resize_that_the_panel_ignores_or_refuses_leaks_nothing(panel, node, gateway):
    server = panel.add_server(node, memory=1024)
    api, billing = gateway()

    ok(billing.resize(server, memory=2048))  # Pelican ignores flat limits.
    assert billing.resize(server, limits=nested(2048), allocation=999).status_code == 422

    assert [hold["status"] for hold in api.reservations()] == ["cancelled"] * 2
    assert api.memory_on(node) == (1024, 0)
