"""A steady trickle of sales, from a process that the simulated panel cannot hold up."""

import asyncio
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from threading import Event

from benchmarks import shop
from benchmarks.client import Connection
from benchmarks.load import Target

BUYERS = 4  # connections, so that they meet both workers
PAUSE_SECONDS = 0.2


@dataclass
class Sales:
    waits: list[float] = field(default_factory=list)  # seconds, for each hold that was granted
    failures: list[str] = field(default_factory=list)


@contextmanager
def buying(target: Target) -> Iterator[Sales]:
    """Holds are asked for throughout the block. What it gives is filled in at its end."""
    context, sales = multiprocessing.get_context("spawn"), Sales()
    with context.Manager() as manager, ProcessPoolExecutor(1, context) as pool:
        ready, over = manager.Event(), manager.Event()
        outcome = pool.submit(_buy, target, ready, over)
        while not ready.wait(0.1) and not outcome.done():
            pass
        try:
            yield sales
        finally:
            over.set()
        sales.waits, sales.failures = outcome.result()


def _buy(target: Target, ready: Event, over: Event) -> tuple[list[float], list[str]]:
    waits: list[float] = []
    failures: list[str] = []

    async def buyer(connection: Connection) -> None:
        while not over.is_set():
            began = time.perf_counter()
            try:
                await shop.hold(connection, Random())
                waits.append(time.perf_counter() - began)
            except (RuntimeError, ConnectionError) as failure:
                failures.append(str(failure))
            await asyncio.sleep(PAUSE_SECONDS)

    async def crowd() -> None:
        connections = [Connection(target.port, target.headers) for _ in range(BUYERS)]
        # A worker's first sale loads its view of the fleet, which is not what is measured.
        await asyncio.gather(*(shop.hold(each, Random()) for each in connections))
        ready.set()
        await asyncio.gather(*map(buyer, connections))

    asyncio.run(crowd())
    return waits, failures
