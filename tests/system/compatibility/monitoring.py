"""What a host's monitoring relies on: the names of the metrics and the bodies of the webhooks.

Both are observed from outside, during a short day of sales. `python -m
tests.system.compatibility.monitoring` stores them.
"""

import base64
import os
from contextlib import ExitStack
from unittest.mock import patch

from prometheus_client.parser import text_string_to_metric_families

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from tests.support.client import ok
from tests.support.database import Cluster
from tests.support.receiver import Receiver
from tests.support.releases import store
from tests.support.replica import Replica, eventually

JSON_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): None,
}


def observe(panel, database):
    """Return the content of `metrics.json` and of `webhooks.json`, by the file's name."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, no_proxy="127.0.0.1"))
        stack.enter_context(patch("app.monitoring.alerts.REVIEW_SECONDS", 0.1))
        receiver = stack.enter_context(Receiver())
        location = panel.add_location("eu")
        nodes = [panel.add_node(memory=4096, location=location) for _ in range(2)]
        replica = Replica(
            panel,
            database,
            webhook_url=f"http://{receiver.address}",
            webhook_secret=base64.b64encode(b"not a secret").decode(),
        )
        stack.callback(replica.stop)
        replica.wait_until_ready()
        api = replica.api

        _sell(api, panel, database)
        _raise_and_clear_an_alert(api, panel, nodes)
        types = {event["type"] for event in api.events()}
        eventually(lambda: types <= {post.document["type"] for post in receiver.taken})
        return {
            "metrics.json": _metrics(api.admin.get("/metrics").text),
            "webhooks.json": _webhooks(receiver.taken),
        }


def _sell(api, panel, database):
    api.policy(max_pending_per_customer=5)
    ok(api.admin.put("/v1/admin/rules/r", json={"kind": "separate", "members": ["a", "b"]}))
    hold = api.hold(external_id="1042", customer="c-77")
    ok(api.edit(hold, cpu=100))
    ok(api.extend(hold, ttl_seconds=3600))
    ok(api.move(hold))
    node_id = ok(api.confirm(hold))["node_id"]
    server = panel.add_server(panel.nodes[node_id], external_id="1042", status="installing")
    api.sync()
    panel.delete_server(server)
    api.sync()
    ok(api.cancel(hold, reason="Refunded"))
    api.hold(ttl_seconds=60)
    database.pass_time(120)
    ok(api.admin.post("/v1/admin/expire"))


def _raise_and_clear_an_alert(api, panel, nodes):
    def wait_for(event_type):
        api.sync()
        eventually(lambda: any(event["type"] == event_type for event in api.events()))

    servers = [panel.add_server(node, memory=4096) for node in nodes]
    wait_for("alert.raised")
    for server in servers:
        panel.delete_server(server)
    wait_for("alert.cleared")


def _metrics(text):
    """{a series' name: its type and its labels}"""
    return {
        sample.name: f"{family.type} by ({', '.join(sorted(sample.labels))})"
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if not sample.name.endswith("_created")  # The library adds these, with one worker only.
    }


def _webhooks(posts):
    """{an event's type and a field: the field's JSON type, or None where it was null}"""
    fields = {}
    for post in posts:
        body = post.document
        data = {f"data.{name}": value for name, value in body["data"].items()}
        for name, value in (body | data).items():
            key = f"{body['type']} {name}"
            fields[key] = fields.get(key) or JSON_TYPES[type(value)]
    return dict(sorted(fields.items()))


if __name__ == "__main__":
    with throwaway_cluster(durable=False) as url, SimulatedPanel() as simulated:
        simulated.rate_limit = None
        for file, content in observe(simulated, Cluster(url).migrated_database()).items():
            store(file, content)
