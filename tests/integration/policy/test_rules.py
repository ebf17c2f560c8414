"""Saving rules, and where they send their members."""

import pytest

from tests.integration.policy.calls import choice, conflicting, reasons, rule, try_rule, violations
from tests.support.client import invalid_fields, limited_by, ok, refusal


@pytest.fixture
def api(panel, start):
    """Left to the scores, a small hold goes to node 1, else to 2, else to 3."""
    for memory in (65536, 8192, 2048):
        panel.add_node(memory=memory)
    return start()


def seat(api, panel, **members):
    for member, node_id in members.items():
        panel.add_server(panel.nodes[node_id], memory=1, external_id=member)
    api.sync()


def test_a_rule_is_saved_read_replaced_and_deleted(api):
    saved = rule(api, "pair", "separate", [101, "B"])
    assert saved == {
        **saved,
        "id": "pair",
        "members": ["101", "B"],
        "strict": True,
        "enabled": True,
        "violations": [],
    }
    assert ok(api.admin.put("/v1/admin/rules/pair", json=saved)) == saved
    assert ok(api.admin.get("/v1/admin/rules"))["items"] == [saved]
    api.hold(external_id=101)
    assert choice(api, external_id="b") == 2

    rule(api, "pair", "node", ["b"], [3])
    assert choice(api, external_id="b") == 3
    rule(api, "pair", "node", ["b"], [3], enabled=False)
    assert choice(api, external_id="b") == 1
    rule(api, "pair", "node", ["b"], [3])
    assert api.admin.delete("/v1/admin/rules/pair").status_code == 204
    assert api.hold(external_id="b")["node_id"] == 1

    for call in (api.admin.get, api.admin.delete):
        assert refusal(call("/v1/admin/rules/pair")) == (404, "rule_not_found")
    assert invalid_fields(try_rule(api, "r", "together", "a")) == ["members"]
    assert invalid_fields(try_rule(api, "r", "separate", "aA")) == ["members"]
    assert invalid_fields(try_rule(api, "r", "node", "a")) == ["nodes"]
    assert invalid_fields(try_rule(api, "r", "separate", "ab", [1])) == ["nodes"]
    assert invalid_fields(try_rule(api, "r", "apart", "ab")) == ["kind"]
    assert refusal(try_rule(api, "r", "node", "a", [9])) == (404, "node_not_found")
    assert len(api.events(type="rule.changed")) == 6


def test_together_rules_merge_and_a_group_inherits(api, panel):
    seat(api, panel, a=3, x=1)
    rule(api, "ab", "together", "ab"), rule(api, "bc", "together", "bc")
    assert api.hold(external_id="c")["node_id"] == 3
    assert limited_by(api.reserve(external_id="b")) == ["memory", "rules"]

    rule(api, "wx", "together", "wx"), rule(api, "yz", "together", "yz")
    rule(api, "wy", "separate", "wy")
    assert reasons(api, external_id="z", memory=1) == {1: ["rules"]}
    rule(api, "y13", "node", "y", [1, 3])
    assert reasons(api, external_id="z", memory=1) == {1: ["rules"], 2: ["rules"]}

    rule(api, "xp", "separate", "xp"), rule(api, "pq", "separate", "pq")
    assert choice(api, external_id="q") == 1, "separate rules do not merge"


def test_loose_rules_and_node_priorities_give_way(api, panel):
    seat(api, panel, a=3, x=1)
    rule(api, "ab", "together", "ab", strict=False)
    assert [choice(api, external_id="b", memory=size) for size in (1024, 4096)] == [3, 1]
    rule(api, "xy", "separate", "xy", strict=False)
    assert [choice(api, external_id="y", memory=size) for size in (1024, 9000)] == [2, 1]
    rule(api, "bc", "together", "bc")
    assert choice(api, external_id="c", memory=4096) == 1, "a loose rule does not turn strict"

    rule(api, "m", "node", "m", {3: 2, 2: 0}, strict=False)
    assert [choice(api, external_id="m", memory=size) for size in (1, 4096, 9000)] == [3, 2, 1]
    rule(api, "m2", "node", "m", {3: 0, 2: 3})
    assert [choice(api, external_id="m", memory=size) for size in (1, 9000)] == [2, None]


def test_rules_that_cannot_all_be_kept_are_refused(api):
    rule(api, "ab", "together", "ab"), rule(api, "bc", "together", "bc")
    assert conflicting(try_rule(api, "ac", "separate", "ac")) == ["ab", "ac", "bc"]
    rule(api, "ac", "separate", "ac", strict=False)
    disabled = rule(api, "ac", "separate", "ac", enabled=False)
    assert conflicting(try_rule(api, "ac", "separate", "ac")) == ["ab", "ac", "bc"]
    assert ok(api.admin.get("/v1/admin/rules/ac")) == disabled

    rule(api, "a1", "node", "a", [1])
    assert conflicting(try_rule(api, "c2", "node", "c", [2])) == ["a1", "ab", "bc", "c2"]
    assert conflicting(try_rule(api, "four", "separate", "wxyz")) == ["four"]
    rule(api, "three", "separate", "xyz")
    assert conflicting(try_rule(api, "two", "node", "xyz", [1, 2])) == ["three", "two"]

    rule(api, "ab", "separate", "ab")  # It does not conflict with the rule that it replaces.
    saved = [each["id"] for each in ok(api.admin.get("/v1/admin/rules"))["items"]]
    assert saved == ["a1", "ab", "ac", "bc", "three"]


def test_violations_follow_where_the_members_sit_today(api, panel, database):
    seat(api, panel, a=2, b=2, c=1)
    hold = api.hold(external_id="X")

    assert rule(api, "group", "together", "abcd")["violations"] == ["c"]
    assert choice(api, external_id="d") == 2, "a split group goes where most of it is"
    assert rule(api, "pin", "node", "x", [3])["violations"] == ["x"]
    assert rule(api, "apart", "separate", "cxy")["violations"] == ["c", "x"]
    assert api.get(hold) == hold

    database.pass_time(901)
    assert violations(api, "pin") == violations(api, "apart") == []
    assert ok(api.confirm(hold))["node_id"] == 3
    panel.transfer(panel.find_server("c"), panel.nodes[2])
    api.sync()
    assert violations(api, "group") == []


def test_an_id_that_is_given_later_brings_its_rules(api, panel):
    seat(api, panel, a=1)
    rule(api, "apart", "separate", "abc")

    assert ok(api.confirm(api.hold(), external_id="b"))["node_id"] == 2
    assert ok(api.edit(api.hold(), external_id="c"))["node_id"] == 3

    rule(api, "pin", "node", "d", [3])
    large = api.hold(memory=4096)
    assert limited_by(api.edit(large, external_id="d")) == ["memory", "rules"]
    assert api.get(large) == large
    assert limited_by(api.confirm(large, external_id="d")) == ["memory", "rules"]
    assert api.get(large)["shortfall_at"]
