"""Calls every route of a demo through the client that openapi-python-client has generated for it.

Run it as `call_every_route.py URL ADMIN_KEY`, beside `openapi.json` and with the generator's own
Python, which has what the client needs. It prints the id of each operation that has succeeded.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

from roost_client import AuthenticatedClient

DOCUMENT = json.loads(Path("openapi.json").read_text(encoding="utf-8"))
OPERATIONS = {
    operation["operationId"]: operation
    for path in DOCUMENT["paths"].values()
    for operation in path.values()
}

client = AuthenticatedClient(sys.argv[1], sys.argv[2], httpx_args={"trust_env": False})
uncalled = set(OPERATIONS)


def example_for(operation):
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    model = DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return (schema.get("examples") or model["examples"])[0]


def call(name, *path, body=None, **query):
    """Return the reply as the client has parsed it. The body defaults to the document's example."""
    operation = OPERATIONS[name]
    send = import_module(f"roost_client.api.{operation['tags'][0].lower()}.{name}").sync_detailed
    if "requestBody" in operation:
        kind = get_type_hints(send)["body"]
        model = next(each for each in (kind, *get_args(kind)) if hasattr(each, "from_dict"))
        query["body"] = model.from_dict(body or example_for(operation))
    reply = send(*path, client=client, **query)
    assert reply.status_code < 300, f"{name}: {reply.content}"
    assert (reply.parsed is None) == (reply.status_code == 204), name
    uncalled.discard(name)
    print(name)
    return reply.parsed


def sell():
    order = {"location": call("list_locations").items[0].location_id, "memory": 1, "disk": 1}
    call("get_availability", order["location"], memory=1024)
    call("location_nodes", order["location"])
    hold = call("create_reservation", body=order)
    for name in ("get_reservation", "inspect_reservation", "edit", "extend", "move", "release"):
        call(name, hold.id)
    call("upgrade_limits", server_id=1)
    call("put_load", hold.node_id)
    call("delete_failures", hold.node_id)

    plan = call("create_move_plan", body={"make_room": order})
    call("get_move_plan", plan.id)
    call("cancel_move_plan", plan.id)

    paid = call("create_reservation", body=order)
    call("confirm", paid.id)
    call("cancel", paid.id)


def configure():
    for noun in ("rule", "plan"):
        for verb in ("put", "get", "delete"):
            call(f"{verb}_{noun}", "generated")
    call("put_policy")
    version = call("list_policy_versions").items[0].version
    call("get_policy_version", version)
    call("restore_policy_version", version)


def acknowledge_an_alert():
    """The demo's fleet is full enough to raise one, within seconds of its start."""
    while not (alerts := call("list_alerts").items):
        time.sleep(0.5)
    call("acknowledge_alert", alerts[0].id)


if __name__ == "__main__":
    sell()
    configure()
    acknowledge_an_alert()
    for name in sorted(uncalled):  # These need nothing but their examples.
        call(name)
