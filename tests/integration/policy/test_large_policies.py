"""What is large in a policy or in rules is not repeated for each node, step or version."""

from app.placement import port_options
from app.placement.explanation import MOST_NAMED, MOST_RULES_LISTED
from app.policy.versions import MOST_CHANGES
from tests.integration.policy.calls import by_node, explain, rule
from tests.support.client import ok, ports_of


def test_a_list_in_the_defaults_is_read_once_however_many_nodes_have_tables(
    panel, start, monkeypatch
):
    nodes = [panel.add_node(ports=[30001, 30002]) for _ in range(10)]
    api = start()
    read, parse = [], port_options.PortRange.parse
    monkeypatch.setattr(
        port_options.PortRange, "parse", lambda text: read.append(text) or parse(text)
    )

    tables = {str(node.id): {"priority": node.id} for node in nodes}
    api.policy(defaults={"exclude_ports": ["30002-30917"]}, nodes=tables)

    hold = api.hold()
    assert (hold["node_id"], ports_of(hold)) == (nodes[-1].id, [30001])
    assert read == ["30002-30917"]


def test_a_version_lists_only_so_many_changed_keys(panel, start):
    panel.add_node()
    api = start()
    api.policy(max_pending_percent=50)
    api.policy(nodes={str(number + 1): {"priority": 1} for number in range(MOST_CHANGES + 1)})

    newer, older = ok(api.admin.get("/v1/admin/policy/versions"))["items"]

    assert (len(newer["changed"]), newer["changed"][0]) == (MOST_CHANGES, "max_pending_percent")
    assert older["changed"] == ["max_pending_percent"]


def test_a_reason_names_only_so_many_rules(panel, start):
    allowed, barred = panel.add_node(), panel.add_node()
    api = start()
    ids = [f"r{number:03}" for number in range(MOST_RULES_LISTED + 1)]
    for rule_id in ids:
        rule(api, rule_id, "node", ["a"], [allowed.id])

    [reason] = by_node(explain(api, external_id="a"))[barred.id]["reasons"]

    assert reason["figures"] == {"rules": ids[:MOST_RULES_LISTED]}
    assert reason["detail"].endswith(f"{ids[MOST_NAMED - 1]} and others.")
