"""Send Roost more holds than it can take, and print what it answers and how much memory it needs.

python -m benchmarks.overload [--clients N] [--seconds S]
"""

import argparse
import asyncio
import resource
import time
from collections import defaultdict
from random import Random

import numpy as np
import psutil
import uvloop

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.client import Connection
from benchmarks.load import Target, measure

RETRY_SECONDS = 1  # what Roost asks for


async def flood(target: Target, clients: int, seconds: float) -> dict[int, list[float]]:
    """Each status, with how long its replies took."""
    latencies: dict[int, list[float]] = defaultdict(list)
    ends = time.perf_counter() + seconds

    async def client(seed: int) -> None:
        connection = Connection(target.port, target.headers)
        await asyncio.sleep(Random(seed).uniform(0, RETRY_SECONDS))
        while (began := time.perf_counter()) < ends:
            reply = await connection.send("POST", "/v1/reservations", shop.ORDER)
            latencies[reply.status].append(time.perf_counter() - began)
            if reply.status == 503:
                await asyncio.sleep(RETRY_SECONDS)
        connection.close()

    await asyncio.gather(*map(client, range(clients)))
    return latencies


def largest_process_mb(roost: rig.Roost) -> float:
    """Python keeps what it has once needed, so this is close to the peak."""
    workers = psutil.Process(roost.process.pid).children()
    return max(worker.memory_info().rss for worker in workers) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.overload", description=__doc__)
    parser.add_argument("--clients", type=int, default=4000)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with throwaway_cluster() as url, SimulatedPanel() as panel:
        shop.add_roomy_nodes(panel, 50)
        with rig.roost(panel, url) as roost:
            before, memory = measure(roost.store, shop.hold, 3), largest_process_mb(roost)
            latencies = uvloop.run(flood(roost.store, options.clients, options.seconds))
            peak, after = largest_process_mb(roost), measure(roost.store, shop.hold, 3)
    print("| Status | A second | p50 ms | p99 ms |\n|---|--:|--:|--:|")
    for status, each in sorted(latencies.items()):
        p50, p99 = np.percentile(each, (50, 99)) * 1000
        print(f"| {status} | {len(each) / options.seconds:,.0f} | {p50:,.0f} | {p99:,.0f} |")
    print(f"\nLargest process: {memory:.0f} MB before, {peak:.0f} MB after.")
    print(f"Holds a second: {before.per_second:,.0f} before, {after.per_second:,.0f} after.")


if __name__ == "__main__":
    main()
