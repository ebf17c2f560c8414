"""Background jobs, the one runner that keeps them going, and helpers for running side by side."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

import structlog

from app.errors import TryLater

FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 5.0  # seconds before a job that has failed runs again
STEADY_SECONDS = 10  # for which an endless job must run before it counts as well again
PATIENCE_SECONDS = 60  # for which a job may fail with `TryLater` before it counts as failing
LONGEST_RUN_SECONDS = 600
LONGEST_TURN = 0.002  # seconds

T = TypeVar("T")

log = structlog.get_logger()


class Job(NamedTuple):
    """Work that every process repeats. Doing it twice must be harmless."""

    name: str
    run: Callable[[], Coroutine[Any, Any, object]]
    interval: float  # seconds before each run; 0 for a job that runs until it is cancelled
    interruptible: bool = False  # A shutdown waits for a run of any other to end.


class JobRunner:
    """Runs jobs, restarts whichever fails, and knows which are not doing their work."""

    def __init__(self) -> None:
        self._loops: list[_Loop] = []

    @asynccontextmanager
    async def running(self, jobs: Iterable[Job]) -> AsyncIterator[None]:
        self._loops = [_Loop(job) for job in jobs]
        tasks = [asyncio.create_task(loop.repeat(), name=loop.job.name) for loop in self._loops]
        try:
            yield
        finally:
            await _cancel(tasks)

    def troubles(self) -> dict[str, str | None]:
        """For each job, what is wrong with it, as the rest of a sentence; or None."""
        return {loop.job.name: loop.trouble() for loop in self._loops}


class _Loop:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._began_at: float | None = None  # of the run that is under way
        self._failure: type[BaseException] | None = None  # of the last run
        self._failing_since = 0.0

    async def repeat(self) -> None:
        task, backoff = asyncio.current_task(), FIRST_BACKOFF
        while True:
            await asyncio.sleep(backoff if self._failure else self.job.interval)
            self._began_at = time.monotonic()
            try:
                await (self.job.run() if self.job.interruptible else to_the_end(self.job.run()))
                self._failure = None
            # Something that the job awaited may have been cancelled, rather than the job itself.
            except (Exception, asyncio.CancelledError) as error:
                if task and task.cancelling():
                    raise asyncio.CancelledError from error
                backoff = min(2 * backoff, LONGEST_BACKOFF) if self._is_failing() else FIRST_BACKOFF
                backoff = min(backoff, self.job.interval or backoff)
                self._note(error)
            self._began_at = None

    def trouble(self) -> str | None:
        if not self.job.interruptible and self._running_for() > LONGEST_RUN_SECONDS:
            return f"has been stuck for {self._running_for() // 60:.0f} minutes"
        if not self._failure or not self._is_failing():
            return None
        is_waiting = issubclass(self._failure, TryLater)
        if is_waiting and time.monotonic() - self._failing_since < PATIENCE_SECONDS:
            return None
        return f"fails with {self._failure.__name__}, and is being restarted"

    def _running_for(self) -> float:
        return 0 if self._began_at is None else time.monotonic() - self._began_at

    def _is_failing(self) -> bool:
        has_recovered = self.job.interruptible and self._running_for() > STEADY_SECONDS
        return self._failure is not None and not has_recovered

    def _note(self, error: BaseException) -> None:
        is_new = not self._is_failing() or type(error) is not self._failure
        if is_new:
            self._failing_since = time.monotonic()
        if is_new and not isinstance(error, TryLater):  # The sync reports an outage.
            log.exception("A background job failed, and will be restarted.", job=self.job.name)
        self._failure = type(error)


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
