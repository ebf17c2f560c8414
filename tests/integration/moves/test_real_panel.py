"""One plan, followed through real transfers on a running Pterodactyl.

Use a panel that has no customers, with two nodes in location 1. Set REAL_PTERODACTYL_URL, _KEY and
_ORDER as for `tests/system/billing/test_differential.py`. The panel has no API for transfers, so
REAL_PTERODACTYL_STAFF names a command that does what staff and Wings do, given these arguments:

    install SERVER ok                        the server's install has ended
    transfer SERVER NODE ALLOCATION...       post the admin form
    transfer SERVER ok|fail                  the transfer has ended
"""

import json
import os
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.client import http_client, ok
from tests.support.moves import plan, read, statuses


@pytest.fixture
def panel():
    if "REAL_PTERODACTYL_STAFF" not in os.environ:
        pytest.skip(
            f"needs REAL_PTERODACTYL_URL, _KEY, _ORDER and _STAFF: see {Path(__file__).name}"
        )
    url, key = os.environ["REAL_PTERODACTYL_URL"], os.environ["REAL_PTERODACTYL_KEY"]
    with http_client(f"{url}/api/application", key) as http:
        http.headers["Accept"] = "application/json"
        real = SimpleNamespace(url=url, key=key, http=http, made=[])
        yield real
        for server_id in real.made:
            http.delete(f"/servers/{server_id}/force")


def staff(*arguments):
    command = [*shlex.split(os.environ["REAL_PTERODACTYL_STAFF"]), *map(str, arguments)]
    subprocess.run(command, check=True, timeout=60)


def add_server(panel, primary, *more):
    order = json.loads(Path(os.environ["REAL_PTERODACTYL_ORDER"]).read_text())
    order.pop("deploy", None)
    order["allocation"] = {"default": primary["id"], "additional": [port["id"] for port in more]}
    panel.made.append(ok(panel.http.post("/servers", json=order), 201)["attributes"]["id"])
    staff("install", panel.made[-1], "ok")


def start_transfer(move):
    ports = (port["id"] for port in move["allocations"])
    staff("transfer", move["server_id"], move["to_node_id"], *ports)


def test_a_node_is_emptied_by_real_transfers(panel, start):
    nodes = [each["attributes"] for each in ok(panel.http.get("/nodes"))["data"]]
    old = next(node["id"] for node in nodes if node["location_id"] == 1)
    ports = [each["attributes"] for each in ok(panel.http.get(f"/nodes/{old}/allocations"))["data"]]
    free = [port for port in ports if not port["assigned"]]
    add_server(panel, free[3], free[4])
    add_server(panel, free[7])
    api = start()

    def taken():
        return {
            n["node_id"]: n["allocated"]["memory"] + n["reserved"]["memory"] for n in api.nodes("1")
        }

    made = plan(api, empty_node=old)
    first, second = made["moves"]
    numbers = sorted(port["port"] for move in made["moves"] for port in move["allocations"])
    assert numbers == sorted(free[index]["port"] for index in (3, 4, 7))
    held = taken()

    start_transfer(first)
    api.sync()
    assert (statuses(api, made), taken()) == (["moving", "ready"], held)
    staff("transfer", first["server_id"], "fail")
    api.sync()
    assert (statuses(api, made), taken()) == (["ready", "ready"], held)
    assert read(api, made)["moves"][0]["failures"] == 1

    for move in (second, first):
        start_transfer(move)
        staff("transfer", move["server_id"], "ok")
        api.sync()
    done = read(api, made)
    assert (done["status"], taken()) == ("done", held | {old: 0})
    assert [move["allocations"] for move in done["moves"]] == [
        first["allocations"],
        second["allocations"],
    ]
    for move in done["moves"]:
        server = ok(panel.http.get(f"/servers/{move['server_id']}?include=allocations"))
        got = server["attributes"]["relationships"]["allocations"]["data"]
        assert {each["attributes"]["id"] for each in got} == {p["id"] for p in move["allocations"]}
