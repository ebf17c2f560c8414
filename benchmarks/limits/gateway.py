"""The gateway's three calls, with their lists and bodies as long as they may be."""

from typing import Any
from urllib.parse import urlencode

from app.gateway.parsing import MOST_ENTRIES
from benchmarks import rig, shop
from benchmarks.limits.stage import FIRST_PORT, Stage

SERVERS = "/api/application/servers"
MOST_LISTED = 250  # nodes; the panel runs out of memory on the ports of many more
LIMITS = {"memory": 1024, "swap": 0, "disk": 10240, "io": 500, "cpu": 100}
FEATURES = {"databases": 0, "backups": 0, "allocations": 0}


def _order(entries: int, first_port: int, **more: object) -> dict[str, Any]:
    ranges = [f"{first_port + nth}-{first_port + nth + 999}" for nth in range(entries)]
    deploy = {"locations": [*range(1, entries + 1)], "dedicated_ip": 0, "port_range": ranges}
    return shop.server_order(limits=LIMITS, feature_limits=FEATURES, deploy=deploy, **more)


def run(stage: Stage) -> None:
    entries, create = stage.scaled(MOST_ENTRIES), f"POST {SERVERS}"
    headers = rig.bearer(stage.panel.key) | {"Accept": "application/json"}

    def measure(name: str, status: int, line: str, body: object = None) -> Any:
        return stage.measure(name, status, line, body, headers=headers).json()

    order = _order(entries, FIRST_PORT - entries)
    server = measure("An order with 1,000 ranges and locations", 201, create, order)["attributes"]
    measure("The same, for ports that no node has", 400, create, _order(entries, 40000))
    environment = {f"V{number}": "" for number in range(stage.scaled(49_000))}
    order = _order(1, FIRST_PORT, environment=environment)
    measure("An order with 49,000 variables", 201, create, order)
    stage.measure(
        "A form of 1 MiB",
        422,
        create,
        content=urlencode({f"a[{n}][b][c]": "" for n in range(stage.scaled(35_000))}, safe="[]"),
        headers=headers | {"Content-Type": "application/x-www-form-urlencoded"},
    )
    build = LIMITS | {"memory": 2048, "allocation": server["allocation"]}
    build |= {"feature_limits": FEATURES, "remove_allocations": [*range(10**6, 10**6 + entries)]}
    measure(
        "A resize that removes 1,000 ports", 200, f"PATCH {SERVERS}/{server['id']}/build", build
    )
    places = "&".join(f"location_ids[]={number + 1}" for number in range(entries))
    query = (
        f"memory=1&disk=1&page=1&per_page={stage.scaled(MOST_LISTED)}&include=allocations&{places}"
    )
    measure(
        "250 deployable nodes with their ports",
        200,
        f"GET /api/application/nodes/deployable?{query}",
    )
