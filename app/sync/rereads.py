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
LONGEST_REST_POLLS = 16
LONGEST_REST_SECONDS = 60

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Trouble:
    failures: int
    rests_until: float


class Rereads:
    """Nodes that keep failing get one worker, growing rests and a low priority in the budget."""

    def __init__(
        self,
        reader: NodeReader,
        budget: Budget,
        *,
        high_priority: PanelClient,
        low_priority: PanelClient,
    ) -> None:
        self._reader, self._budget, self._high_priority, self._low_priority = (
            reader,
            budget,
            high_priority,
            low_priority,
        )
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

        A caller who will `insist` cuts rests short, and waits for troubled nodes too.
        """
        self._urgent = urgent
        # A poll that was overtaken must not call off the reads that a newer one is waiting for.
        if self._newest_poll is None or poll_began >= self._newest_poll:
            self._newest_poll = poll_began
            self._forget_all_but(wanted)
        reads = []
        for node_id in sorted(wanted):
            trouble = self._troubled.get(node_id)
            resting = trouble and time.monotonic() < trouble.rests_until
            if insist or not (resting or node_id in self._under_way):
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
        polls = min(2 ** min(failures - 1, 10) - 1, LONGEST_REST_POLLS)
        rest = min(polls * self._budget.poll_interval, LONGEST_REST_SECONDS)
        self._troubled[node_id] = _Trouble(failures, time.monotonic() + rest)
