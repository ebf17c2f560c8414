"""Apart from room, a call through the gateway gets what the panel alone would have answered.

Each call goes to the panel, is undone, and then goes through the gateway: once while Roost has
room, and once while it has none. To run this against a real panel too, set three variables:
REAL_PTERODACTYL_URL, REAL_PTERODACTYL_KEY, and REAL_PTERODACTYL_ORDER, which names a file with a
body that makes a server there; or the same for REAL_PELICAN. Use a panel that has no customers, and
raise its rate limit. Its first node needs location 1 or the tag `eu`, and the ports 25565-25614.
"""

import json
import os
from itertools import count
from pathlib import Path
from typing import get_args

import pytest

from app.demo.panel import SimulatedPanel
from app.demo.panel.model import Flavour
from tests.support.billing import Billing, server_order
from tests.support.client import ok
from tests.support.replica import Replica
from tests.system.billing import variations
from tests.system.billing.variations import ALSO_FREE, FREE, NEW_ID, TAKEN, USED_ID

LIMITS = {"memory": 64, "swap": 0, "disk": 64, "io": 500, "cpu": 10}
FEATURES = {"databases": 0, "allocations": 0, "backups": 0}
MOST_KEPT = 25  # servers, before they are deleted to free their ports


class RealPanel:
    def __init__(self, prefix):
        if f"{prefix}_URL" not in os.environ:
            pytest.skip(f"needs {prefix}_URL, _KEY and _ORDER: see {Path(__file__).name}")
        self.url, self.key = os.environ[f"{prefix}_URL"], os.environ[f"{prefix}_KEY"]
        self.order = json.loads(Path(os.environ[f"{prefix}_ORDER"]).read_text())


@pytest.fixture(params=[*get_args(Flavour), "REAL_PTERODACTYL", "REAL_PELICAN"])
def any_panel(request):
    if request.param.startswith("REAL"):
        yield RealPanel(request.param)
        return
    with SimulatedPanel(request.param) as panel:
        panel.rate_limit, panel.commit_seconds, panel.order = None, 0, server_order()
        for _ in range(2):
            panel.add_node(ports=50)
        yield panel


class Comparison:
    """One panel, reached directly and through the gateway."""

    def __init__(self, panel, api):
        self.api, self._numbers, self._made = api, count(10_000), []
        self.direct, self.gateway = (Billing(each.url, panel.key).http for each in (panel, api))
        node = ok(self.direct.get("/nodes"))["data"][0]["attributes"]
        self.node_id, self.is_pelican = node["id"], "location_id" not in node
        places = {"tags": ["eu"]} if self.is_pelican else {"locations": [1]}
        deploy = places | {"dedicated_ip": False, "port_range": ["25565-25614"]}
        self.order = panel.order | {"external_id": NEW_ID, "limits": LIMITS, "deploy": deploy}
        self.neighbour = self.add_server("neighbour")

    def add_server(self, external_id):
        port = {"default": self._free()[0]}
        order = self.order | {"external_id": external_id, "allocation": port}
        del order["deploy"]
        server = ok(self.direct.post("/servers", json=order), 201)["attributes"]
        self.api.sync()
        return server

    def send(self, client, method, path, variation):
        body, query = variation.body, variation.query
        values = {NEW_ID: next(self._numbers), USED_ID: "neighbour"}
        values[TAKEN] = self.neighbour["allocation"]
        if FREE in body:
            values[FREE], values[ALSO_FREE], *_ = self._free()
        for mark, value in values.items():
            body, query = (text.replace(mark, str(value)) for text in (body, query))
        headers = {"Content-Type": variation.content_type}
        target = f"{path}?include=allocations&{query}"
        return client.request(method, target, content=body, headers=headers)

    def create(self, client, variation):
        answer = self.send(client, "POST", "/servers", variation)
        if answer.status_code == 201:
            self._made.append(answer.json()["attributes"]["id"])
            if client is self.direct:
                self._delete(self._made.pop())
            elif len(self._made) >= MOST_KEPT:
                self.delete_servers()
        return gist(answer)

    def delete_servers(self, *others):
        for server_id in (*self._made, *(server["id"] for server in others)):
            self._delete(server_id)
        self._made.clear()
        self.api.sync()

    def leave_no_room(self):
        self.api.policy(defaults={"reserve": {"memory": 10**9}})

    def refusals(self):
        """Those that raise an alert, apart from orders that found their port taken."""
        events = self.api.events(type="gateway.refused")
        return [event for event in events if "A port is assigned" not in event["data"]["detail"]]

    def _delete(self, server_id):
        assert self.direct.delete(f"/servers/{server_id}/force").status_code == 204

    def _free(self):
        query = {"filter[server_id]": 0, "per_page": 100}
        ports = ok(self.direct.get(f"/nodes/{self.node_id}/allocations", params=query))["data"]
        return sorted(port["attributes"]["id"] for port in ports)


@pytest.fixture
def both(any_panel, database, monkeypatch):
    monkeypatch.setattr("app.gateway.trial.TRIAL_SECONDS", 60)
    replica = Replica(any_panel, database, gateway="enforce")
    try:
        replica.wait_until_ready()
        comparison = Comparison(any_panel, replica.api)
        yield comparison
        comparison.delete_servers(comparison.neighbour)
    finally:
        replica.stop()


def gist(answer):
    """All that must agree. Roost chooses the node and the port, and words its own 400s."""
    document = answer.json()
    if answer.status_code == 400:
        return 400, document["errors"][0]["code"]
    if answer.status_code > 400:
        return answer.status_code, document["errors"]
    if "data" in document:
        nodes = sorted(document["data"], key=lambda node: node["attributes"]["id"])
        return 200, nodes, document.get("meta")
    server = document["attributes"]
    ports = len(server["relationships"]["allocations"]["data"])
    # The one difference that stays: Pelican alone gives no port to an order with no `port_range`.
    return answer.status_code, server["name"], server["limits"], max(ports, 1)


def assert_alike(expected, got):
    unlike = [each for each in got if got[each] != expected[each]]
    lines = (f"{each.title}: {expected[each]} != {got[each]}" for each in unlike)
    assert not unlike, "\n".join(lines)


def still_invalid(expected):
    return [each for each, (status, *_) in expected.items() if status == 422]


def test_orders(both):
    expected, got = {}, {}
    for each in variations.of_create(both.order):
        expected[each], got[each] = both.create(both.direct, each), both.create(both.gateway, each)

    assert_alike(expected, got)
    assert {status for status, *_ in got.values()} >= {201, 400, 422}
    assert all(event["data"]["limited_by"] is not None for event in both.refusals()), "only room"
    assert {each["status"] for each in both.api.reservations()} <= {"fulfilled", "cancelled"}

    both.leave_no_room()
    refusals, reservations = both.refusals(), both.api.reservations()
    got = {each: both.create(both.gateway, each) for each in still_invalid(expected)}

    assert_alike(expected, got)
    assert (both.refusals(), both.api.reservations()) == (refusals, reservations)
    valid = [each for each, (status, *_) in expected.items() if status == 201]
    assert {both.create(both.gateway, each)[0] for each in valid} == {400}


def test_resizes(both):
    server = both.add_server("resized")
    path = f"/servers/{server['id']}/build"
    build = {"allocation": server["allocation"], "limits": LIMITS, "feature_limits": FEATURES}
    smaller = build | {"limits": LIMITS | {"memory": 32}}

    def resize(client, variation):
        answer = both.send(client, "PATCH", path, variation)
        if answer.status_code == 200:
            ok(client.patch(path, json=smaller))
        return gist(answer)

    try:
        ok(both.gateway.patch(path, json=smaller))
        expected = {each: resize(both.direct, each) for each in variations.of_build(build)}
        got = {each: resize(both.gateway, each) for each in expected}

        assert_alike(expected, got)
        assert {status for status, *_ in got.values()} >= {200, 422}

        both.leave_no_room()
        got = {each: resize(both.gateway, each) for each in still_invalid(expected)}

        assert_alike(expected, got)
        assert both.refusals() == []
        assert gist(both.gateway.patch(path, json=build)) == (400, "DisplayException")
        assert (
            ok(both.direct.get(f"/servers/{server['id']}"))["attributes"]["limits"]["memory"] == 32
        )
    finally:
        both.delete_servers(server)


def test_searches(both):
    for query in variations.SEARCHES:
        expected, got = (
            gist(client.get(f"/nodes/deployable?{query}")) for client in (both.direct, both.gateway)
        )
        assert got == expected, query
