"""Calls that a shop may send twice, late or out of order: `release`, and `move` from a node."""

import pytest

from tests.support.client import invalid_fields, limited_by, ok
from tests.support.orders import build


@pytest.fixture
def node(panel):
    panel.add_location("eu")
    return panel.add_node(memory=4096)


@pytest.fixture
def api(node, start):
    return start()


def test_a_failed_payment_and_a_good_one_may_come_in_either_order(api, node):
    hold = api.hold(memory=4096, external_id="1")

    released = ok(api.release(hold, reason="card declined"))

    assert (released["status"], api.memory_on(node)) == ("expired", (0, 0))
    assert ok(api.release(hold)) == released == api.get(hold)
    paid = ok(api.confirm(hold))
    assert (paid["status"], paid["allocations"]) == ("confirmed", hold["allocations"])
    assert ok(api.release(hold)) == paid
    assert api.history(hold) == ["created", "expired", "confirmed"]
    [event] = api.events(type="reservation.expired")
    assert (event["actor"], event["data"]["reason"]) == ("store", "card declined")


def test_a_repeated_move_moves_once_and_counts_one_failure(api, panel, node):
    hold = api.paid_hold()
    for _ in range(2):
        assert limited_by(api.move(hold, failed=True, from_node_id=node.id)) == []
    others = {each.id: each for each in (panel.add_node(), panel.add_node())}
    api.sync()

    moved = ok(api.move(hold, failed=True, from_node_id=node.id))

    assert ok(api.move(hold, failed=True, from_node_id=str(node.id))) == moved
    assert [each["recent_failures"] for each in api.nodes()] == [1, 0, 0]
    for bad in (0, "first", True, 1.5):
        assert invalid_fields(api.move(hold, from_node_id=bad)) == ["from_node_id"]
    build(panel, others[moved["node_id"]], moved)
    api.sync()
    assert ok(api.move(hold, failed=True, from_node_id=node.id))["status"] == "fulfilled"
    assert api.history(hold) == ["created", "confirmed", "moved", "fulfilled"]
