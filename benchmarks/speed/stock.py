"""A large price page: what its stock costs, and what it does to sales meanwhile."""

import time
from collections.abc import Iterator
from operator import truediv
from random import Random

import httpx
import numpy as np

from app.demo.panel import SimulatedPanel
from app.placement.port_counting import MOST_PATTERN_WORK
from benchmarks import rig, shop
from benchmarks.client import Connection
from benchmarks.load import Operation, measure
from benchmarks.speed.mixed import HOLD_SHARE
from benchmarks.speed.report import Figure, Measure, medians

PLANS, LOCATIONS, NODES, PORTS = 50, 10, 100, 200  # nodes in each location, ports on each node
COST = Measure("A stock call, in availability calls", at_most=10)
RANGES, FIRST_PORT = 100, 25565


async def ask_for_stock(connection: Connection, random: Random) -> None:
    await connection.call(200, "GET", "/v1/stock")


def stock(cluster_url: str, rounds: int, seconds: float) -> Iterator[Figure]:
    with SimulatedPanel() as panel:
        _add_fleet(panel)
        with rig.roost(panel, rig.new_database(cluster_url)) as roost:
            shop.limit_cpu(roost)
            _add_plans(roost.admin)
            found = medians(
                (Measure(name), value)
                for _ in range(rounds)
                for name, value in _round(roost, seconds)
            )
    rates = (found[Measure(f"{name} calls a second")] for name in ("Availability", "Stock"))
    yield COST, truediv(*rates)
    yield from found.items()


def _round(roost: rig.Roost, seconds: float) -> Iterator[tuple[str, float]]:
    readers: dict[str, Operation] = {"availability": shop.availability, "stock": ask_for_stock}
    for name, read in readers.items():
        yield f"{name.capitalize()} calls a second", measure(roost.store, read, seconds).per_second
    for name, read in readers.items():
        latencies: list[float] = []
        measure(roost.store, _with_holds(read, latencies), seconds)
        yield f"A hold among {name} calls, p99 ms", float(np.percentile(latencies, 99)) * 1000

    most = MOST_PATTERN_WORK // (RANGES * NODES)
    for name, count, status in (("The largest quote", most, 200), ("A refused quote", 100, 422)):
        plans = [{"name": "dear", **_dear_server(number)} for number in range(count)]
        body = {"plans": plans, "locations": [shop.LOCATION]}
        yield f"{name}, ms", _timed(roost.admin, "/v1/quotes", body, status)
    items = [{"location": "l1", "ttl_seconds": 1, **_dear_server(number)} for number in range(20)]
    yield (
        "The largest cart, ms",
        _timed(roost.admin, "/v1/reservation-batches", {"items": items}, 201),
    )


def _with_holds(read: Operation, latencies: list[float]) -> Operation:
    """Reads, with a hold now and then, each of which changes the stock."""

    async def operation(connection: Connection, random: Random) -> None:
        if random.random() >= HOLD_SHARE:
            await read(connection, random)
            return
        began = time.perf_counter()
        await shop.hold(connection, random, ttl_seconds=1)
        latencies.append(time.perf_counter() - began)

    return operation


def _dear_server(number: int) -> dict[str, object]:
    """As many ranges as are allowed. They overlap, and no two requests have the same."""
    ranges = [f"{FIRST_PORT + nth}-{FIRST_PORT + PORTS + number + nth}" for nth in range(RANGES)]
    return {"memory": 1, "disk": 1, "ports": {"ranges": ranges, "per_range": True}}


def _timed(client: httpx.Client, path: str, body: object, status: int) -> float:
    reply = client.post(path, json=body)
    if reply.status_code != status:
        raise RuntimeError(f"{path} answered {reply.status_code}: {reply.text[:300]}")
    return reply.elapsed.total_seconds() * 1000


def _add_fleet(panel: SimulatedPanel) -> None:
    """No two nodes have quite the same ports, so that no answer serves for another."""
    for number in range(LOCATIONS):
        location = panel.add_location(f"l{number}" if number else shop.LOCATION)
        for nth in range(NODES):
            ports = [FIRST_PORT + port for port in range(PORTS + 1) if port != PORTS - nth]
            panel.add_node(shop.NODE_MEMORY, shop.NODE_DISK, location, ports)


def _add_plans(admin: httpx.Client) -> None:
    """Every fifth asks for particular ports."""
    for number in range(1, PLANS + 1):
        plan = {"name": f"Plan {number}", "memory": number * 512, "cpu": 100, "disk": 10240}
        if number % 5 == 0:
            plan["ports"] = {"count": 2, "ranges": [f"{FIRST_PORT}-{FIRST_PORT + number}"]}
        admin.put(f"/v1/plans/{number}?client=shop", json=plan).raise_for_status()
