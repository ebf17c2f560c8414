"""Background jobs, the one runner that keeps them going, and helpers for running side by side."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

import structlog

from app.errors import TryLater

REST_AFTER_FAILURE = 1.0  # seconds
LONGEST_TURN = 0.002  # seconds

T = TypeVar("T")

log = structlog.get_logger()


class Job(NamedTuple):
    """Work that every process repeats. Doing it twice must be harmless."""

    name: str
    run: Callable[[], Coroutine[Any, Any, object]]
    interval: float  # seconds before each run; 0 for a job that runs until it is cancelled
    interruptible: bool = False  # A shutdown waits for a run of any other to end.


@asynccontextmanager
async def running(jobs: Iterable[Job]) -> AsyncIterator[None]:
    """Run the jobs for the length of the block. One that fails is logged, and runs again."""
    tasks = [asyncio.create_task(_repeat(job), name=job.name) for job in jobs]
    try:
        yield
    finally:
        await _cancel(tasks)


async def _repeat(job: Job) -> None:
    while True:
        await asyncio.sleep(job.interval)
        try:
            await (job.run() if job.interruptible else to_the_end(job.run()))
        except Exception as error:
            if not isinstance(error, TryLater):  # The sync reports an outage.
                log.exception("A background job failed.", job=job.name)
            await asyncio.sleep(0 if job.interval else REST_AFTER_FAILURE)


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items of a long calculation, and let other tasks run every `LONGEST_TURN`."""
    turn_began = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - turn_began > LONGEST_TURN:
            await asyncio.sleep(0)
            turn_began = time.monotonic()


async def first_to_end(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one returns or raises, then cancel the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(tasks)
    for task in done:
        task.result()


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """Put off a cancellation until `work` has ended.

    A write that is cancelled half sent leaves Postgres waiting for the rest, with its locks held.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
