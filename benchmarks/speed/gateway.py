"""What an order through the gateway costs Roost, in CPU time, against a plain hold.

Both are sent one at a time to one process, in alternating rounds. The time is that of Roost's
process alone, with its background work, and without Postgres or the panel.
"""

import asyncio
import time
from collections.abc import Iterator
from random import Random
from statistics import median

import psutil
import uvloop

from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.client import Connection
from benchmarks.load import Operation, Target
from benchmarks.speed.report import Figure, Measure

NODES = 1000
CALLS = 200  # of each kind in each round
MANY_HOLDS = 50_000
CART = 20
MOST_HOLDS_AN_ORDER = 4
WATCH_SECONDS = 11


async def order(connection: Connection, random: Random) -> None:
    body = shop.server_order(deploy={"locations": [1], "dedicated_ip": False, "port_range": []})
    await connection.call(201, "POST", "/api/application/servers", body, Accept="application/json")


def gateway(cluster_url: str, rounds: int) -> Iterator[Figure]:
    url = rig.new_database(cluster_url)
    with SimulatedPanel() as panel:
        panel.rate_limit, panel.commit_seconds = None, 0
        shop.add_roomy_nodes(panel, NODES)
        # A full read of the fleet would land in some rounds and not in others.
        with rig.roost(panel, url, workers=1, gateway="enforce", full_sync_interval=3600) as roost:
            shop.limit_cpu(roost)
            billing = Target(roost.store.port, rig.bearer(panel.key))
            for live in (0, MANY_HOLDS):
                uvloop.run(_fill(roost.store, live))
                loads = (roost.store, shop.hold), (billing, order)
                costs = [[_cpu_ms(roost, *load) for load in loads] for _ in range(rounds)]
                hold, ordered = map(median, zip(*costs, strict=True))
                beside = f"beside {live:,} live holds"
                ratio = Measure(f"An order against a hold, {beside}", at_most=MOST_HOLDS_AN_ORDER)
                yield ratio, ordered / hold
                yield Measure(f"An order {beside}, ms of CPU"), ordered
                yield Measure(f"The longest pause {beside}, ms"), uvloop.run(_pause_ms(roost.store))


async def _pause_ms(store: Target) -> float:
    """The longest that a lone visitor waits for availability, while background jobs come and go."""
    connection, random = Connection(store.port, store.headers), Random(0)
    waits, ends = [], time.perf_counter() + WATCH_SECONDS
    while (began := time.perf_counter()) < ends:
        await shop.availability(connection, random)
        waits.append(time.perf_counter() - began)
    connection.close()
    return max(waits) * 1000


def _cpu_ms(roost: rig.Roost, target: Target, operation: Operation) -> float:
    parent = psutil.Process(roost.process.pid)

    def spent() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children()))

    async def run() -> float:
        connection, random = Connection(target.port, target.headers), Random(0)
        await operation(connection, random)
        before = spent()
        for _ in range(CALLS):
            await operation(connection, random)
        connection.close()
        return (spent() - before) / CALLS * 1000

    return uvloop.run(run())


async def _fill(store: Target, holds: int) -> None:
    cart = {"items": [shop.ORDER | {"ttl_seconds": 86400}] * CART}

    async def buy(carts: int) -> None:
        connection = Connection(store.port, store.headers)
        for _ in range(carts):
            await connection.call(201, "POST", "/v1/reservation-batches", cart)
        connection.close()

    await asyncio.gather(*(buy(holds // CART // 4) for _ in range(4)))
