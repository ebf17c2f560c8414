"""Time move plans on nearly full fleets, and the sales that are made meanwhile.

python -m benchmarks.moves [--nodes 30 300] [--odd-sizes]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Any

import httpx
import numpy as np
import psutil

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from benchmarks import rig

SERVERS_A_NODE = 40
SIZES = (1024, 2048, 2048, 3072, 4096, 4096, 6144, 8192, 12288, 16384)
SALE = {"location": "eu", "memory": 1, "disk": 1, "ttl_seconds": 1}
SALE_SECONDS = 0.02  # between sales


def build(panel: SimulatedPanel, nodes: int, *, odd_sizes: bool) -> dict[str, dict[str, Any]]:
    """Fill the panel with nodes that have 2 to 14 GiB free, and return a goal of each kind."""
    random = Random(nodes)
    for _ in range(nodes):
        sizes = [
            random.randrange(1024, 10240) if odd_sizes else random.choice(SIZES)
            for _ in range(SERVERS_A_NODE)
        ]
        memory = sum(sizes) + random.randint(2, 14) * 1024
        node = panel.add_node(memory=memory, disk=4_000_000, ports=2 * SERVERS_A_NODE)
        for size in sizes:
            server = panel.add_server(node, memory=size, disk=size * 5)
    lightest = min(panel.nodes.values(), key=lambda each: panel.allocated(each)["memory"])
    return {
        "Empty a node": {"empty_node": lightest.id},
        "Make room for 32 GiB": {"make_room": {"location": "eu", "memory": 32768, "disk": 1}},
        "Upgrade by 24 GiB": {"upgrade": {"server_id": server.id, "memory": server.memory + 24576}},
    }


def sell(admin: httpx.Client) -> float:
    began = time.perf_counter()
    admin.post("/v1/reservations", json=SALE).raise_for_status()
    return time.perf_counter() - began


def measure(roost: rig.Roost, goal: dict[str, Any]) -> str:
    """One row: a plan that holds its room, made while a buyer keeps buying."""
    parent = psutil.Process(roost.process.pid)
    worker = max([parent, *parent.children()], key=lambda each: each.memory_info().rss)
    sales, peak, cpu = [], 0, worker.cpu_times().user
    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(roost.admin.post, "/v1/admin/move-plans", json=goal)
        while not asked.done():
            sales.append(sell(roost.admin))
            peak = max(peak, worker.memory_info().rss)
            time.sleep(SALE_SECONDS)
    reply, cpu = asked.result(), worker.cpu_times().user - cpu
    plan = reply.json()
    if reply.is_success:
        roost.admin.post(f"/v1/admin/move-plans/{plan['id']}/cancel").raise_for_status()
    result = (
        f"{len(plan['moves'])} | {plan['proven_fewest']}"
        if "moves" in plan
        else f"{plan['code']} | "
    )
    median, slowest = np.percentile(sales, [50, 100]) * 1000
    seconds = reply.elapsed.total_seconds()
    return f"{result} | {seconds:.2f} | {cpu:.2f} | {peak / 1e6:.0f} | {median:.0f} | {slowest:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--odd-sizes", action="store_true", help="Give each server its own size.")
    options = parser.parse_args()
    print(
        "| Servers | Goal | Moves | Proven | Seconds | CPU s | Peak MB | Sale p50 ms | Slowest ms |"
    )
    print("|--:|---|--:|---|--:|--:|--:|--:|--:|")
    with throwaway_cluster(durable=True) as cluster:
        for nodes in options.nodes:
            with SimulatedPanel("pterodactyl") as panel:
                panel.rate_limit = None
                goals = build(panel, nodes, odd_sizes=options.odd_sizes)
                quiet: dict[str, Any] = {"panel_budget": 10**6, "node_check_interval": 0}
                with rig.roost(panel, rig.new_database(cluster), workers=1, **quiet) as roost:
                    sell(roost.admin)  # so that the location's view is loaded, as it is in service
                    for name, goal in goals.items():
                        print(
                            f"| {len(panel.servers):,} | {name} | {measure(roost, goal)} |",
                            flush=True,
                        )


if __name__ == "__main__":
    main()
