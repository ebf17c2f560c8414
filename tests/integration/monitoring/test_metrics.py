"""Metrics, and the log."""

import json
import re
import subprocess

from tests.support.client import STORE_KEY, at_once, http_client, order, refusal
from tests.support.paths import ROOT
from tests.support.processes import outside_program
from tests.support.prometheus import samples
from tests.support.replica import eventually

RULES = ROOT / "deploy/alerts.yml"


def promtool(*arguments, text=None):
    command = [outside_program("promtool"), "check", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_two_workers_count_together_and_log_each_request(roost, panel, node):
    panel.add_server(node, memory=3000)
    service = roost.start("serve", "--workers", 2).wait_for()
    api = service.api

    def alone(method, path, **more):
        """On a connection of its own, which either worker may take."""
        with http_client(api.url, STORE_KEY) as client:
            return client.request(method, path, **more)

    def counted():
        found = samples(api.admin.get("/metrics", headers={"Connection": "close"}).text)
        return found.get(("roost_http_requests_total", "GET", "/v1/locations", "200"))

    def both_have_served():
        asked.extend(at_once([lambda: alone("GET", "/v1/locations")] * 8))
        return len({line["pid"] for line in log() if line.get("route") == "/v1/locations"}) == 2

    def log():
        return [json.loads(line) for line in service.output.splitlines() if line.endswith("}")]

    asked = []
    eventually(both_have_served)
    sale = alone("POST", "/v1/reservations", json=order(), headers={"X-Request-Id": "cart-9"})
    for path in ("/private-1", "/v1/reservations/private-2", "/v1/reservations?customer=private-3"):
        odd = alone("GET", path, headers={"X-Request-Id": "not an id"})

    eventually(lambda: counted() == len(asked))
    assert {counted() for _ in range(4)} == {len(asked)}
    text = api.admin.get("/metrics").text
    assert samples(text).items() >= {
        (("roost_limit", "1", "memory"), 10_000),
        (("roost_allocated", "1", "memory"), 3000),
        (("roost_reserved", "1", "memory"), 1024),
        (("roost_available", "1", "memory"), 5976),
        (("roost_holds", "1", "pending"), 1),
        (("roost_mirror_stale",), 0),
    }
    assert "private-" not in text + service.output
    assert sale.json()["id"] not in text
    assert STORE_KEY not in service.output

    assert sale.headers["X-Request-Id"] == "cart-9"
    assert re.fullmatch(r"\w+", odd.headers["X-Request-Id"])
    assert len({reply.headers["X-Request-Id"] for reply in asked}) == len(asked)
    [line] = [line for line in log() if line.get("request_id") == "cart-9"]
    assert (line["method"], line["route"], line["status"]) == ("POST", "/v1/reservations", 201)
    promtool("metrics", text=text)


def test_the_example_rules_use_metrics_that_exist(node, start, database):
    api = start()
    api.hold()
    text = api.admin.get("/metrics").text

    assert set(re.findall(r"roost_\w+", RULES.read_text())) <= {name for name, *_ in samples(text)}

    database.refuse_connections()
    without = samples(api.admin.get("/metrics").text)
    database.refuse_connections(False)
    assert (samples(text)["roost_database_up",], without["roost_database_up",]) == (1, 0)
    promtool("rules", RULES)


def test_a_fault_has_a_request_id_to_look_for(start, monkeypatch):
    api = start(ready=False)
    monkeypatch.setattr("app.api.routes.monitoring.open_alerts", None)

    failed = api.admin.get("/v1/admin/alerts", headers={"X-Request-Id": "mine"})

    assert refusal(failed) == (500, "internal_error")
    assert failed.headers["X-Request-Id"] == "mine"
