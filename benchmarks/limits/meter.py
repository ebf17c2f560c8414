"""What one request costs Roost's process: CPU time, the longest pause of its loop, and memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import httpx
import psutil

PROBE_SECONDS = 0.03
SAMPLE_SECONDS = 0.005


class Cost(NamedTuple):
    status: int
    reply_bytes: int
    seconds: float  # by the clock, and so with the database's work
    cpu_seconds: float
    pause_seconds: float  # of CPU time, during which Roost answered nobody else
    peak_bytes: int  # of the whole process
    added_bytes: int


class Meter:
    """Pauses are measured in CPU time, so that a busy machine does not lengthen them."""

    def __init__(self, process: psutil.Process, prober: httpx.Client) -> None:
        self._process, self._prober = process, prober

    def measure(self, send: Callable[[], httpx.Response]) -> tuple[httpx.Response, Cost]:
        began, cpu = time.perf_counter(), self._cpu()
        before = peak = self._process.memory_info().rss
        with ThreadPoolExecutor(2) as threads:
            sent = threads.submit(send)
            pause = threads.submit(self._longest_pause, sent.done)
            while wait([sent], SAMPLE_SECONDS).not_done:
                peak = max(peak, self._process.memory_info().rss)
            seconds, cpu = time.perf_counter() - began, self._cpu() - cpu
        reply = sent.result()
        figures = seconds, cpu, pause.result(), peak, peak - before
        return reply, Cost(reply.status_code, len(reply.content), *figures)

    def _longest_pause(self, is_over: Callable[[], bool]) -> float:
        """The most CPU time between two answers to a caller who keeps asking for next to none."""
        longest, last = 0.0, self._cpu()
        while not is_over():
            time.sleep(PROBE_SECONDS)
            self._prober.get("/healthz").raise_for_status()
            longest, last = max(longest, (now := self._cpu()) - last), now
        return longest

    def _cpu(self) -> float:
        return sum(self._process.cpu_times()[:2])
