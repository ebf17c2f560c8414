"""A change made in the panel behind Roost's back is never silent."""

import pytest

from app.reservations import unit_of_work
from tests.support import seams
from tests.support.client import ok, refusal
from tests.support.orders import build


@pytest.fixture
def node(panel):
    panel.add_node(location=panel.add_location("eu"), memory=1)
    return panel.add_node(memory=8192)


@pytest.fixture
def api(node, start):
    return start()


def test_a_server_made_by_hand_overfills_the_node(api, panel, node):
    """Pterodactyl 3732."""
    hold = api.hold(memory=4096)
    intruder = panel.add_server(node, memory=6144)
    api.poll()

    assert api.node(node)["available"]["memory"] == 0
    assert api.get(hold)["at_risk"] == "node_overfull"
    assert [found["id"] for found in api.reservations(at_risk="true")] == [hold["id"]]
    assert api.reservations(at_risk="node_gone") == api.reservations(at_risk="false") == []

    api.sync()
    panel.delete_server(intruder)
    api.poll()
    assert api.get(hold)["at_risk"] is None
    assert api.history(hold) == ["created", "at_risk", "changed"]


def test_cancelling_one_hold_can_save_another(api, panel, node):
    first, second = api.hold(memory=4096), api.hold(memory=4096)
    panel.add_server(node, memory=4096)
    api.poll()
    assert len(api.reservations(at_risk="node_overfull")) == 2

    assert ok(api.cancel(first))["at_risk"] is None
    assert api.get(second)["at_risk"] is None


def test_a_node_in_maintenance_is_neither_counted_nor_chosen(api, panel, node):
    """PteroCA 178."""
    earlier = api.hold()
    fuller = panel.add_node(memory=2048)
    node.maintenance_mode = True
    api.poll()

    assert api.availability()["max_memory"] == 2048
    assert api.hold()["node_id"] == fuller.id
    assert api.get(earlier)["at_risk"] == "node_in_maintenance"
    assert api.node(node)["reasons"] == ["maintenance"]


def test_a_hold_follows_its_node_to_another_location(api, panel, node):
    hold = api.hold(memory=8192)
    node.location_id = panel.add_location("us").id
    api.poll()

    assert (api.get(hold)["at_risk"], api.get(hold)["location_id"]) == ("node_moved", "2")
    assert api.memory_on(node, "us") == (0, 8192)
    assert refusal(api.reserve(location="us")) == (409, "no_capacity")

    node.location_id = 1
    api.poll()
    assert api.get(hold) == hold


def test_a_deleted_node_or_port_is_flagged(api, panel, node):
    hold = api.hold()
    panel.delete_allocation(hold["allocations"][0]["id"])
    api.sync()
    assert api.get(hold)["at_risk"] == "ports_lost"

    panel.delete_node(node)
    api.poll()
    assert api.get(hold)["at_risk"] == "node_gone"
    assert ok(api.cancel(hold))["status"] == "cancelled"


def test_a_hold_that_comes_back_to_a_full_node_puts_the_others_at_risk(api, panel, node):
    paid, elsewhere = api.paid_hold(memory=8192), panel.add_node(memory=1)
    build(panel, elsewhere, paid, status="installing")
    api.sync()
    newcomer = api.hold()

    panel.delete_node(elsewhere)
    api.poll()

    assert [api.get(hold)["at_risk"] for hold in (paid, newcomer)] == ["node_overfull"] * 2


def test_a_tighter_policy_puts_holds_at_risk(api, node):
    hold = api.hold(cpu=400)
    api.policy(defaults={"cpu_threads": 2})
    assert api.get(hold)["at_risk"] == "node_overfull"


def test_holds_at_risk_that_lapse_together_are_each_judged_once(
    panel, start, database, monkeypatch
):
    node = panel.add_node(ports=61)
    api = start()
    for _ in range(3):
        ok(api.cart(*[{"memory": 1}] * 20), 201)
    panel.add_server(node, memory=node.memory)
    api.sync()
    assert len(api.reservations(at_risk="node_overfull")) == 60
    database.pass_time(901)
    judged = seams.count_calls(monkeypatch, unit_of_work, "risk_to")

    assert ok(api.admin.post("/v1/admin/expire")) == {"expired": 60}

    assert len(judged) == 60
