"""Reported load and the circuit: shared by the replicas, soft, and forgotten in time."""

import pytest

from tests.integration.policy.calls import (
    age_health,
    choice,
    nodes_of,
    reasons,
    report_load,
    scores,
)
from tests.support.client import invalid_fields, limited_by, ok, refusal


@pytest.fixture
def api(panel, start):
    panel.add_node(memory=65536), panel.add_node(memory=4096)
    return start()


def test_a_load_report_steers_every_replica_until_it_is_forgotten(api, start, database):
    other = start()
    assert choice(other) == 1

    report_load(api, 1, cpu=80, memory=20)
    assert other.hold()["node_id"] == 2
    assert other.hold(memory=8192)["node_id"] == 1, "nothing else fits"
    api.policy(placement={"scorers": {"load": 1}})
    report_load(api, 1, cpu=10)
    assert (scores(other), reasons(other)) == ({1: 0.9, 2: 0.5}, {})

    report_load(api, 1, disk=95)
    age_health(database, 100)
    assert reasons(other) == {1: ["max_load"]}
    age_health(database, 20)
    assert (scores(other), reasons(other)) == ({1: 0.5, 2: 0.5}, {})

    assert refusal(api.admin.put("/v1/admin/nodes/9/load", json={})) == (404, "node_not_found")
    bad = api.admin.put("/v1/admin/nodes/1/load", json={"cpu": -1, "disk": True, "ram": 1})
    assert invalid_fields(bad) == ["cpu", "disk", "ram"]


def fail_once(api):
    hold = api.hold()
    assert hold["node_id"] == 1
    assert ok(api.move(hold, failed=True))["node_id"] == 2
    ok(api.cancel(hold))


def test_three_failed_creations_open_the_circuit_until_they_age_out(api, start, database):
    other = start()
    for _ in range(3):
        ok(api.cancel(ok(api.move(api.hold()))))  # a move that blames nobody
    fail_once(api)
    age_health(database, 200)
    fail_once(other)
    fail_once(api)

    assert [replica.hold()["node_id"] for replica in (api, other)] == [2, 2]
    assert reasons(other) == {1: ["circuit"]}
    assert other.hold(memory=4096)["node_id"] == 1, "nothing else fits"
    assert limited_by(other.reserve(memory=65536)) == ["memory"]

    age_health(database, 100)
    assert [choice(replica) for replica in (api, other)] == [1, 1]
    api.policy(placement={"scorers": {"failures": 1}})
    assert scores(other) == {1: 0.333333333, 2: 1}
    api.policy(placement={"circuit": {"window_seconds": 600}})
    assert reasons(other) == {1: ["circuit"]}


def test_a_failure_counts_even_when_the_hold_has_nowhere_to_go(api):
    api.policy(placement={"circuit": {"failures": 1}})
    hold = api.hold(memory=8192)

    assert limited_by(api.move(hold, failed=True)) == ["memory"]

    assert api.get(hold) == hold
    assert reasons(api) == {1: ["circuit"]}


def test_a_loose_cart_does_not_outrank_an_overloaded_node(api):
    """Load and the circuit are the first preference, and loose rules only the third."""
    report_load(api, 2, cpu=100)
    assert nodes_of(api.cart({}, {}, colocation={"kind": "separate", "strict": False})) == [1, 1]
