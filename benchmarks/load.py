"""Closed-loop load: each client sends its next request when it has the last one's reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import median

import numpy as np
import uvloop

from benchmarks.client import Connection

CLIENTS = 16
WARM_UP_SECONDS = 1.0

Operation = Callable[[Connection, Random], Awaitable[object]]


@dataclass(frozen=True)
class Target:
    port: int
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Figures:
    per_second: float
    p50_ms: float
    p99_ms: float

    @classmethod
    def median_of(cls, rounds: Sequence["Figures"]) -> "Figures":
        return cls(*map(median, zip(*(vars(each).values() for each in rounds), strict=True)))


def measure(target: Target, operation: Operation, seconds: float) -> Figures:
    """Counts the operations that end within `seconds`, after a warm-up."""
    latencies: list[float] = []

    async def client(seed: int, opens: float) -> None:
        connection, random = Connection(target.port, target.headers), Random(seed)
        try:
            while (began := time.perf_counter()) < opens + seconds:
                await operation(connection, random)
                if opens <= (ended := time.perf_counter()) < opens + seconds:
                    latencies.append(ended - began)
        finally:
            connection.close()

    async def crowd() -> None:
        opens = time.perf_counter() + WARM_UP_SECONDS
        await asyncio.gather(*(client(seed, opens) for seed in range(CLIENTS)))

    uvloop.run(crowd())
    p50, p99 = np.percentile(latencies, (50, 99)) * 1000
    return Figures(len(latencies) / seconds, float(p50), float(p99))
