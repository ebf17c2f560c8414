"""The queue of nodes that a poll found changed."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import structlog

from app.background import first_to_end
from app.errors import Busy
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.sync.budget import Budget
from app.sync.nodes import NodeReader

WORKERS = 4  # so that a node whose read hangs does not hold up the rest
LONGEST_BACKOFF_POLLS = 16
LONGEST_BACKOFF_SECONDS = 60

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Trouble:
    failures: int
    retry_at: float


class Rereads:
    """Reads the queued nodes.

    Nodes that keep failing get one worker, a growing back-off and a low priority in the budget.
    """

    def __init__(
        self,
        reader: NodeReader,
        budget: Budget,
        *,
        high_priority: PanelClient,
        low_priority: PanelClient,
    ) -> None:
        self._reader, self._budget = reader, budget
        self._high_priority, self._low_priority = high_priority, low_priority
        self._waiting: dict[int, asyncio.Event] = {}
        self._under_way: dict[int, asyncio.Event] = {}
        self._troubled: dict[int, _Trouble] = {}
        self._urgent: Collection[int] = ()
        self._newest_poll: datetime | None = None
        self._wake = asyncio.Event()

    def replace_queue(
        self, wanted: set[int], poll_began: datetime, *, urgent: Collection[int], insist: bool
    ) -> list[asyncio.Event]:
        """Queue just these nodes, and return an event for each read that is worth waiting for.

        `urgent` nodes go first. With `insist`, failing nodes are read at once, and waited for too.
        """
        self._urgent = urgent
        # A poll that was overtaken must not call off the reads that a newer one is waiting for.
        if self._newest_poll is None or poll_began >= self._newest_poll:
            self._newest_poll = poll_began
            self._forget_all_but(wanted)
        reads = []
        for node_id in sorted(wanted):
            trouble = self._troubled.get(node_id)
            backing_off = trouble and time.monotonic() < trouble.retry_at
            if insist or not (backing_off or node_id in self._under_way):
                read = self._waiting.setdefault(node_id, asyncio.Event())
                if insist or not trouble:
                    reads.append(read)
        self._wake.set()
        return reads

    async def run(self) -> None:
        await first_to_end(*(self._work() for _ in range(WORKERS)))

    def _forget_all_but(self, wanted: set[int]) -> None:
        for node_id in self._waiting.keys() - wanted:
            self._waiting.pop(node_id).set()
        self._troubled = {key: trouble for key, trouble in self._troubled.items() if key in wanted}

    async def _work(self) -> None:
        while True:
            if (node_id := self._next()) is None:
                self._wake.clear()
                await self._wake.wait()
                continue
            self._under_way[node_id] = self._waiting.pop(node_id)
            try:
                await self._read(node_id)
            finally:
                self._under_way.pop(node_id).set()

    def _next(self) -> int | None:
        """Choose a node to read: urgent ones first, and failing ones last and one at a time."""
        troubled = self._troubled.keys()
        barred = {*self._under_way, *(troubled if troubled & self._under_way.keys() else ())}
        ready = (node_id for node_id in self._waiting if node_id not in barred)
        return min(ready, key=lambda key: (key in troubled, key not in self._urgent), default=None)

    async def _read(self, node_id: int) -> None:
        trouble = self._troubled.get(node_id)
        try:
            settled = await self._reader.read(
                self._low_priority if trouble else self._high_priority, node_id
            )
        except (PanelError, Busy) as error:
            settled = False
            if not trouble:
                log.warning(str(error), node_id=node_id)
        if settled:
            self._troubled.pop(node_id, None)
            return
        failures = trouble.failures + 1 if trouble else 1
        polls = min(2 ** min(failures - 1, 10) - 1, LONGEST_BACKOFF_POLLS)
        backoff = min(polls * self._budget.poll_interval, LONGEST_BACKOFF_SECONDS)
        self._troubled[node_id] = _Trouble(failures, time.monotonic() + backoff)
