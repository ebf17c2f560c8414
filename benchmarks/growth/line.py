"""Holds in a location where many are waiting, and none of them fits."""

import asyncio
import time
from collections.abc import Iterator
from random import Random
from statistics import median

from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.client import Connection
from benchmarks.growth.history import LEAST_RATIO, NODES, speed
from benchmarks.growth.report import Result, progress, table
from benchmarks.load import CLIENTS, Figures, Operation, Target, measure


async def _hold_and_release(connection: Connection, random: Random) -> None:
    """Each release frees room, and so has the line searched."""
    hold = (await shop.hold(connection, random)).json()
    await connection.call(200, "POST", f"/v1/reservations/{hold['id']}/release", {})


OPERATIONS: dict[str, Operation] = {
    "Holds": shop.hold,
    "Holds that are then released": _hold_and_release,
}


def line(cluster_url: str, waiting: int, rounds: int, seconds: float) -> Iterator[str]:
    figures: dict[tuple[str, int], list[Figures]] = {}
    with SimulatedPanel() as panel:
        panel.rate_limit = None
        shop.add_roomy_nodes(panel, NODES)
        for length in [0, waiting] * rounds:
            url = rig.new_database(cluster_url)
            with rig.roost(panel, url) as roost:
                shop.limit_cpu(roost)
                roost.admin.post("/v1/admin/sync").raise_for_status()
                began = time.monotonic()
                asyncio.run(_fill(roost.store, length))
                progress(f"{length:,} joined the line in {time.monotonic() - began:.1f} s")
                rig.sql(url, "CHECKPOINT")
                for name, operation in OPERATIONS.items():
                    found = measure(roost.store, operation, seconds)
                    figures.setdefault((name, length), []).append(found)
            rig.drop_database(cluster_url, url)

    results = []
    for name in OPERATIONS:
        empty, long = figures[name, 0], figures[name, waiting]
        ratio = median(each.per_second for each in long) / median(each.per_second for each in empty)
        results += [
            Result(f"{name}, with an empty line", speed(empty)),
            Result(f"The same, with {waiting:,} waiting", speed(long)),
            Result("Ratio", f"{ratio:.2f}", f"{LEAST_RATIO}", ratio >= LEAST_RATIO),
        ]
    yield table("Each second", results)


async def _fill(target: Target, length: int) -> None:
    """No two ask for the same. Half are too large, and half need a label that no node has."""

    async def join(numbers: range) -> None:
        connection = Connection(target.port, target.headers)
        for number in numbers:
            wish: dict[str, object] = {"memory": shop.NODE_MEMORY + 1 + number}
            if number % 2:
                wish = {"memory": number, "labels": [f"gpu-{number % 20}"]}
            order = shop.ORDER | wish | {"wait_seconds": 86400}
            await connection.call(202, "POST", "/v1/reservations", order)
        connection.close()

    await asyncio.gather(*(join(range(first, length, CLIENTS)) for first in range(CLIENTS)))
