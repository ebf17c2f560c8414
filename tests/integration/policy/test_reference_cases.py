"""The answers of DynamicPterodactyl and Proxmox: all in the pipeline, and a spread over HTTP."""

import os
from uuid import UUID

import pytest
from pydantic import ValidationError

from app.placement.conflicts import conflicts
from app.placement.filtering import FilterResult
from app.placement.ranking import Ranking
from app.placement.rules import RuleBook
from app.placement.sizes import Size
from app.policy.rules import RuleDocument
from tests.integration.policy.calls import by_node, explain
from tests.support.client import ok, refusal
from tests.support.fleets import chosen, fleet, machine, rule_from, want
from tests.support.shared import reference

STRIDE = 1 if os.environ.get("EVERY_REFERENCE_CASE") else 30  # of the cases that go over HTTP


def selections():
    return reference("placement/seed-selection.json")["cases"]


def proxmox(part):
    return reference("placement/proxmox-rules.json")[part]


def body_of(rule):
    return {key: value for key, value in rule.items() if key != "id"}


def enabled(rules):
    return [rule_from(rule) for rule in rules if rule.get("enabled", True)]


def test_every_selection():
    for case in selections():
        machines = (
            machine(
                node["id"],
                **node["total"],
                used=Size(**node["allocated"]),
                maintenance_mode=node["maintenance"],
            )
            for node in case["nodes"]
        )
        assert chosen(fleet(*machines), want(**case["request"])) == case["expected_node"], case


def test_every_rule_set():
    for case in proxmox("rule_sets"):
        saved, refused = [], []
        for rule in case["rules"]:
            try:
                RuleDocument.model_validate(body_of(rule))
                fails = any(conflicts(enabled([*saved, rule]), case["nodes"]))
            except ValidationError:
                fails = True
            (refused if fails else saved).append(rule)
        assert {rule["id"] for rule in refused} == set(case["refused"]), case["name"]


def test_every_placement():
    for case in proxmox("placements"):
        nodes = fleet(
            *(machine(n, maintenance_mode=n not in case["online"]) for n in case["nodes"])
        )
        bounds = RuleBook(enabled(case["rules"])).constraints(case["member"], case["placed"])
        left = Ranking(FilterResult(nodes, want(), bounds)).best_first()
        assert {nodes.nodes[column].id for column in left} == set(case["allowed"]), case["name"]


@pytest.fixture
def api(panel, start):
    add_node(panel, 1)
    return start()


def add_node(panel, node_id, memory=10**6, disk=10**6, **more):
    """A node keeps its UUID from case to case, or Roost would take this for another panel."""
    return panel.add_node(memory, disk, id=node_id, uuid=str(UUID(int=node_id)), **more)


def start_afresh(api, panel):
    for rule in ok(api.admin.get("/v1/admin/rules"))["items"]:
        assert api.admin.delete(f"/v1/admin/rules/{rule['id']}").status_code == 204
    for hold in api.reservations(status="pending"):
        ok(api.cancel(hold))
    for node in panel.nodes_in(panel.locations[1]):
        panel.delete_node(node)


def test_selections_over_http(api, panel):
    add_node(panel, 9999, location=panel.add_location("us"))  # Some cases share no node.
    api.sync()
    for case in selections()[::STRIDE]:
        start_afresh(api, panel)
        for node in case["nodes"]:
            total = node["total"]
            added = add_node(
                panel,
                node["id"],
                total["memory"],
                total["disk"],
                maintenance_mode=node["maintenance"],
            )
            if any(node["allocated"].values()):
                panel.add_server(added, **node["allocated"])
        api.sync()
        api.policy(
            nodes={n["id"]: {"cpu_threads": n["total"]["cpu"] // 100} for n in case["nodes"]}
        )

        answer = api.reserve(**case["request"])

        if case["expected_node"] is None:
            assert refusal(answer) == (409, "no_capacity"), case
        else:
            assert ok(answer, 201)["node_id"] == case["expected_node"], case


def test_rule_sets_over_http(api, panel):
    for case in proxmox("rule_sets")[::STRIDE]:
        start_afresh(api, panel)
        for node_id in case["nodes"]:
            add_node(panel, node_id)
        api.sync()
        for rule in case["rules"]:
            answer = api.admin.put(f"/v1/admin/rules/{rule['id']}", json=body_of(rule))
            if rule["id"] not in case["refused"]:
                ok(answer)
            elif rule["kind"] != "node" and len(rule["members"]) < 2:
                assert refusal(answer) == (422, "invalid_request"), case["name"]
            else:
                assert refusal(answer) == (409, "rule_conflict"), case["name"]


def test_placements_over_http(api, panel):
    for case in proxmox("placements")[::STRIDE]:
        start_afresh(api, panel)
        for node_id in case["nodes"]:
            add_node(panel, node_id, maintenance_mode=node_id not in case["online"])
        for member, node_id in case["placed"].items():
            panel.add_server(panel.nodes[node_id], external_id=member)
        api.sync()
        for rule in case["rules"]:
            ok(api.admin.put(f"/v1/admin/rules/{rule['id']}", json=body_of(rule)))

        nodes = by_node(explain(api, external_id=case["member"]))
        answer = api.reserve(external_id=case["member"])

        left_to_the_scores = {key for key, node in nodes.items() if not node["reasons"]}
        assert left_to_the_scores == set(case["allowed"]), case["name"]
        if case["allowed"]:
            assert ok(answer, 201)["node_id"] in case["allowed"], case["name"]
        else:
            assert refusal(answer) == (409, "no_capacity"), case["name"]
