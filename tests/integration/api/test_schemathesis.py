"""Schemathesis on every route: no 5xx, and no reply that the OpenAPI document does not describe.

tests/support/fuzzing.py says how to run it for longer.
"""

from collections import Counter
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.support.client import ADMIN_KEY, bearer, ok
from tests.support.fuzzing import fuzz
from tests.support.replica import eventually

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


class Shop:
    """A fleet with something of everything, whose real ids take the place of invented ones."""

    def __init__(self, panel, start):
        self.node = panel.add_node(memory=2**40, disk=2**40, ports=1000)
        panel.add_node(memory=2**40, disk=2**40, ports=1000)
        panel.add_node(location=panel.add_location("us"), memory=2048, ports=2)
        self.server = panel.add_server(self.node, external_id="server")
        self.api = start()
        self.api.store.headers.update(bearer(ADMIN_KEY))
        self.api.reserve(location="us", memory=4096)
        self.api.confirm(ok(self.api.cancel(self.api.hold())), external_id="paid")  # for an alert
        room = {"make_room": {"location": "us", "memory": 1, "disk": 1}}
        self.moves = ok(self.api.admin.post("/v1/admin/move-plans", json=room), 201)
        self.alert = eventually(lambda: ok(self.api.admin.get("/v1/admin/alerts"))["items"])[0]
        self.session = requests.Session()
        self.session.trust_env = False
        self.clear()

    def clear(self):
        """So that what one route was sent does not shut the next one out."""
        self.api.policy()
        for plan in ok(self.api.admin.get("/v1/admin/move-plans"))["items"]:
            self.api.admin.post(f"/v1/admin/move-plans/{plan['id']}/cancel")
        for rule in ok(self.api.admin.get("/v1/admin/rules"))["items"]:
            self.api.admin.delete(f"/v1/admin/rules/{quote(rule['id'], safe='')}")
        for status in ("pending", "confirmed"):
            for hold in self.api.reservations(status=status):
                ok(self.api.cancel(hold))
        self.api.admin.put("/v1/plans/iron", json={"name": "Iron", "memory": 1, "disk": 1})
        self.hold = self.api.hold(external_id="held")
        self.api.admin.put("/v1/admin/rules/rule", json={"kind": "separate", "members": ["a", "b"]})

    def make_real(self, case, location):
        by_path = {"reservations": self.hold["id"], "nodes": self.node.id, "rules": "rule"}
        by_path |= {"/v1/plans": "iron", "alerts": self.alert["id"], "move-plans": self.moves["id"]}
        real = {
            "id": next((each for noun, each in by_path.items() if noun in case.path), None),
            "location": location,
            "locations": [location],
            "server_id": self.server.id,
            "node_id": self.node.id,
            "exclude": self.hold["id"],
            "reservation_id": self.hold["id"],
            "nodes": [{"id": self.node.id}],
            "labels": None,
            "plan": "iron",
            "version": 1,
            "client": None,
            "ranges": ["25565-26000", "25570"],
            "cursor": None,
            "after": None,
        }
        if "upgrades" in case.path:
            real["external_id"] = None
        case.path_parameters = with_real(case.path_parameters, real)
        case.query = with_real(case.query, real)
        if "policy" not in case.path:  # A policy may name what does not exist.
            case.body = with_real(case.body, real)

    def call(self, case, key):
        reply = case.call(self.api.url, self.session, headers=bearer(key), timeout=60)
        if (case.path, reply.status_code) == ("/v1/upgrades", 201):
            ok(self.api.cancel(reply.json()))  # A server has one live upgrade at most.
        return reply


def with_real(value, real):
    if isinstance(value, list):
        return [with_real(item, real) for item in value]
    if isinstance(value, dict):
        return {key: real[key] if key in real else with_real(value[key], real) for key in value}
    return value


@pytest.fixture
def shop(panel, start, monkeypatch):
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 1)
    shop = Shop(panel, start)
    with shop.session:
        yield shop


def operations(document):
    for path in document["paths"].values():
        for operation in path.values():
            operation.pop("security", None)  # Or a wrong key would hide most wrong input.
    return [found.ok() for found in schemathesis.openapi.from_dict(document).get_all_operations()]


def exercise(shop, operation):
    """Returns how often each status came."""
    statuses = Counter()

    def check(case, location, key=ADMIN_KEY):
        if location:
            shop.make_real(case, location)
        reply = shop.call(case, key)
        statuses[reply.status_code] += 1
        case.validate_response(reply, checks=CHECKS)

    check(example_for(operation), "eu")
    check(example_for(operation), "eu", key="unknown")
    if operation.body or list(operation.iter_parameters()):
        # Any text is a valid id, so some routes have no wrong input.
        modes = GenerationMode if operation.body or operation.query else [GenerationMode.POSITIVE]
        cases = st.one_of([operation.as_strategy(mode) for mode in modes])
        locations = st.sampled_from(["eu", "1", "us", None])
        fuzz(8, shrink=False, case=cases, location=locations)(
            lambda case, location: check(case, location)
        )()
    if operation.method != "get":
        shop.clear()
    return statuses


def example_for(operation):
    """The document's own example, since the rules between fields leave chance little hope."""
    ids = {parameter.name: None for parameter in operation.path_parameters}
    if not operation.body:
        query = {"server_id": None} if "server_id" in operation.query else {}
        return operation.Case(path_parameters=ids, query=query)
    schema = operation.definition.raw["requestBody"]["content"]["application/json"]["schema"]
    model = operation.schema.raw_schema["components"]["schemas"][schema["$ref"].split("/")[-1]]
    [example] = schema.get("examples") or model["examples"]
    return operation.Case(path_parameters=ids, body=example, media_type="application/json")


def test_every_reply_is_in_the_document(shop):
    document = ok(shop.api.anyone.get("/openapi.json"))

    seen = {operation.label: exercise(shop, operation) for operation in operations(document)}

    print(*(f"{label}: {dict(seen[label])}" for label in seen), sep="\n")  # shown with -s
    assert len(seen) == sum(map(len, document["paths"].values()))
    assert [label for label in seen if min(seen[label]) >= 300] == [], "these never succeeded"


def test_a_reply_outside_the_document_is_caught(shop):
    document = ok(shop.api.anyone.get("/openapi.json"))
    document["components"]["schemas"]["Location"]["properties"]["name"] = {"type": "integer"}
    [locations] = [each for each in operations(document) if each.label == "GET /v1/locations"]

    with pytest.raises(FailureGroup, match="violates schema"):
        exercise(shop, locations)
