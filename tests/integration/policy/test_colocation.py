"""A cart's own rule, for as long as its items last, and beside the host's rules."""

import pytest

from tests.integration.policy.calls import choice, nodes_of, rule
from tests.support.client import limited_by, ok

TOGETHER, SEPARATE = {"kind": "together"}, {"kind": "separate"}
LOOSELY = {"strict": False}
A_AND_B = {"external_id": "a"}, {"external_id": "b"}


@pytest.fixture
def api(panel, start):
    for memory in (8192, 4096, 2048):
        panel.add_node(memory=memory)
    return start()


def items(api, *orders, colocation):
    return ok(api.cart(*orders, colocation=colocation), 201)["items"]


def test_a_strict_cart_is_refused_where_a_loose_one_gives_way(api):
    assert "rules" in limited_by(api.cart({}, {}, {}, {}, colocation=SEPARATE))
    too_large = [{"memory": 4096}] * 3
    assert "rules" in limited_by(api.cart(*too_large, colocation=TOGETHER))
    assert api.reservations() == []

    small = [{"memory": 1}] * 4
    spread = items(api, *small, colocation=SEPARATE | LOOSELY)
    assert {item["node_id"] for item in spread} == {1, 2, 3}
    for item in spread:
        ok(api.cancel(item))
    assert sorted(nodes_of(api.cart(*too_large, colocation=TOGETHER | LOOSELY))) == [1, 1, 2]


def test_separate_binds_edits_moves_and_late_confirms(api, database):
    first, second = items(api, {}, {"ttl_seconds": 60}, colocation=SEPARATE)
    assert (first["node_id"], second["node_id"]) == (1, 2)

    assert limited_by(api.edit(second, memory=5000)) == ["memory", "rules"]
    assert ok(api.move(second))["node_id"] == 3

    database.pass_time(61)
    api.policy(nodes={"2": {"drain": True}})
    assert ok(api.move(first))["node_id"] == 3, "an expired item is in nobody's way"
    assert ok(api.confirm(second, external_id="2"))["node_id"] == 1


def test_together_binds_them_too_and_follows_a_server(api, panel, database):
    api.policy(nodes={"3": {"priority": 1}})
    first, second = items(api, {"external_id": "a"}, {"ttl_seconds": 60}, colocation=TOGETHER)
    assert (first["node_id"], second["node_id"]) == (3, 3)

    assert limited_by(api.edit(second, memory=2048)) == ["memory", "rules"]
    assert limited_by(api.move(second)) == ["rules"]

    panel.add_server(panel.nodes[2], external_id="a")
    api.sync()
    database.pass_time(61)
    assert ok(api.confirm(second, external_id="b"))["node_id"] == 2


def test_a_cart_cannot_override_a_strict_rule(api):
    rule(api, "ab", "separate", "ab")
    assert limited_by(api.cart(*A_AND_B, colocation=TOGETHER)) == ["rules"]
    apart = items(api, *A_AND_B, colocation=TOGETHER | LOOSELY)
    assert [item["node_id"] for item in apart] == [1, 2]

    rule(api, "cd", "together", "cd")
    c_and_d = {"external_id": "c"}, {"external_id": "d"}
    assert limited_by(api.cart(*c_and_d, colocation=SEPARATE)) == ["rules"]

    rule(api, "ef", "separate", "ef")
    first, second = items(api, {}, {}, colocation=TOGETHER)
    ok(api.confirm(first, external_id="e"))
    assert limited_by(api.confirm(second, external_id="f")) == ["rules"]


def test_a_cart_cannot_pull_a_member_away_from_its_group(api, panel):
    panel.add_server(panel.nodes[1], external_id="x")
    panel.add_server(panel.nodes[2], external_id="y")
    api.sync()
    rule(api, "ax", "together", "ax"), rule(api, "by", "together", "by")

    assert limited_by(api.cart(*A_AND_B, colocation=TOGETHER)) == ["rules"]
    assert nodes_of(api.cart(*A_AND_B, colocation=TOGETHER | LOOSELY)) == [1, 2]


def test_explain_sees_the_carts_that_a_rule_leads_to(api, panel):
    assert nodes_of(api.cart(*A_AND_B, colocation=TOGETHER)) == [1, 1]
    panel.add_server(panel.nodes[2], external_id="a")
    api.sync()
    rule(api, "ax", "separate", "ax")

    assert (choice(api, external_id="x"), api.hold(external_id="x")["node_id"]) == (3, 3)
