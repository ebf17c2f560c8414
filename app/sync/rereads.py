"""The queue of nodes that a poll found changed."""

import asyncio
import time
from collections.abc import Collection

import structlog

from app.errors import Busy
from app.panel.errors import PanelError
from app.sync.nodes import NodeReader
from app.sync.tasks import first_to_end

WORKERS = 4  # so that a node whose read hangs does not hold up the rest
LONGEST_REST = 8  # polls

log = structlog.get_logger()


class Rereads:
    def __init__(self, reader: NodeReader, poll_seconds: float) -> None:
        self._reader, self._poll_seconds = reader, min(poll_seconds, 5)
        self._waiting: dict[int, asyncio.Event] = {}
        self._under_way: dict[int, asyncio.Event] = {}
        self._urgent: Collection[int] = ()
        self._failures: dict[int, int] = {}
        self._resting_until: dict[int, float] = {}
        self._wake = asyncio.Event()

    def replace_queue(
        self, node_ids: Collection[int], *, urgent: Collection[int], insist: bool
    ) -> list[asyncio.Event]:
        """Queue just these nodes, and return events that are set as each one's read ends.

        A node that keeps failing is rested for a few polls, unless the caller will `insist`.
        """
        self._urgent = urgent
        wanted = {*node_ids, *self._reader.knock_on}
        for node_id in self._waiting.keys() - wanted:
            self._waiting.pop(node_id).set()
        for node_id in self._failures.keys() - wanted:
            self._recovered(node_id)
        now = time.monotonic()
        due = {
            node_id
            for node_id in wanted
            if insist
            or (node_id not in self._under_way and now >= self._resting_until.get(node_id, 0))
        }
        self._wake.set()
        return [self._waiting.setdefault(node_id, asyncio.Event()) for node_id in sorted(due)]

    async def run(self) -> None:
        await first_to_end(*(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            ready = [node_id for node_id in self._waiting if node_id not in self._under_way]
            if not ready:
                self._wake.clear()
                await self._wake.wait()
                continue
            node_id = min(ready, key=lambda node_id: node_id not in self._urgent)
            self._under_way[node_id] = self._waiting.pop(node_id)
            try:
                await self._read(node_id)
            finally:
                self._under_way.pop(node_id).set()

    async def _read(self, node_id: int) -> None:
        self._reader.knock_on.discard(node_id)
        try:
            settled = await self._reader.read(node_id)
        except (PanelError, Busy) as error:
            settled = False
            if node_id not in self._failures:
                log.warning(str(error), node_id=node_id)
        if settled:
            self._recovered(node_id)
            return
        failures = self._failures[node_id] = self._failures.get(node_id, 0) + 1
        rest = min(failures - 1, LONGEST_REST) * self._poll_seconds
        self._resting_until[node_id] = time.monotonic() + rest

    def _recovered(self, node_id: int) -> None:
        self._failures.pop(node_id, None)
        self._resting_until.pop(node_id, None)
