"""A Roost with a memory cap on a large fleet, and the means to put requests to it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx
import psutil

from app.dashboard.context import COOKIE
from app.dashboard.guards import form_token
from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.limits.meter import Cost, Meter

MEMORY_CAP = 2**30
NODES = 1000  # in the first location
LOCATIONS = 100  # of which the others have one node each
FIRST_PORT, PORTS = 25565, 150
SERVERS_TO_MOVE = 100  # on node 1, and a tenth as many on node 2
LONGEST_NAME = 191
# The panel is read only at the start, so that no read is counted as a request's work.
QUIET: dict[str, Any] = {
    "sync_interval": 3000,
    "full_sync_interval": 3000,
    "max_staleness": 30000,
    "panel_budget": 10**6,
    "node_check_interval": 0,
}


def names(kind: str, count: int) -> list[str]:
    """So many different names, each as long as is allowed."""
    return [f"{kind}-{number}-".ljust(LONGEST_NAME, "x") for number in range(count)]


@dataclass
class Stage:
    panel: SimulatedPanel
    database_url: str
    admin: httpx.Client  # signed in to the dashboard too
    meter: Meter
    divisor: int = 1
    costs: dict[str, dict[int, Cost]] = field(default_factory=dict)  # by name and divisor

    def scaled(self, most: int) -> int:
        """The size of this round: all that is allowed, or a part of it."""
        return max(1, most // self.divisor)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Prepare or clear up, unmeasured."""
        reply = self.admin.request(method, path, json=body)
        if not reply.is_success:
            raise RuntimeError(f"{method} {path} answered {reply.status_code}: {reply.text[:300]}")
        return reply.json() if reply.content else None

    def measure(
        self, name: str, status: int, line: str, body: object = None, **options: Any
    ) -> httpx.Response:
        """Send a request such as `GET /metrics`. Any other status ends the run."""
        method, path = line.split()
        request = self.admin.build_request(method, path, json=body, **options)
        reply, cost = self.meter.measure(lambda: self.admin.send(request))
        self.costs.setdefault(name, {})[self.divisor] = cost
        print(f"1/{self.divisor}: {name}: {cost.cpu_seconds:.2f} s", file=sys.stderr, flush=True)
        if reply.status_code != status:
            raise RuntimeError(f"{name} answered {reply.status_code}: {reply.text[:600]}")
        return reply

    def form(self, **fields: object) -> dict[str, object]:
        return {"token": form_token(self.admin.cookies[COOKIE]), **fields}

    def sql(self, statement: str, *arguments: object) -> list[Any]:
        return rig.sql(self.database_url, statement, *arguments)


@contextmanager
def staged() -> Iterator[Stage]:
    with throwaway_cluster(durable=False) as cluster, SimulatedPanel() as panel:
        panel.rate_limit, panel.commit_seconds = None, 0
        _add_fleet(panel)
        url = rig.new_database(cluster)
        with (
            rig.roost(panel, url, workers=1, gateway="enforce", **QUIET) as roost,
            httpx.Client(base_url=roost.admin.base_url, timeout=120, trust_env=False) as prober,
        ):
            parent = psutil.Process(roost.process.pid)
            worker = max([parent, *parent.children()], key=lambda each: each.memory_info().rss)
            worker.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
            key = roost.admin.headers["Authorization"].removeprefix("Bearer ")
            roost.admin.post("/dashboard/sign-in", data={"key": key})
            roost.admin.get("/v1/admin/capacity").raise_for_status()  # loads every view
            yield Stage(panel, url, roost.admin, Meter(worker, prober))


def _add_fleet(panel: SimulatedPanel) -> None:
    """Nodes differ in their ports, so that few answers serve for another."""
    for number in range(LOCATIONS):
        location = panel.add_location(f"l{number}" if number else shop.LOCATION)
        for nth in range(1 if number else NODES):
            ports = [FIRST_PORT + port for port in range(PORTS + 1) if port != PORTS - nth % 40]
            panel.add_node(shop.NODE_MEMORY, shop.NODE_DISK, location, ports)
    for node in list(panel.nodes.values())[:NODES]:
        for nth in range({1: SERVERS_TO_MOVE, 2: SERVERS_TO_MOVE // 10}.get(node.id, 1)):
            panel.add_server(node, memory=1024 + nth, external_id=f"server-{node.id}-{nth}")
