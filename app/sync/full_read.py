"""The full read: every node's servers and ports, a page at a time, while polls go on."""

import asyncio
import time
from collections.abc import Callable, Collection
from datetime import datetime

import structlog

from app.inventory.comparison import Reading
from app.panel.client import NodeList, PanelClient
from app.panel.errors import Denied, Overloaded, PanelError, Throttled, TimedOut, Unreachable
from app.panel.parsing import Garbled
from app.panel.records import NodeReport
from app.sync.mirror_writer import MirrorWriter
from app.sync.nodes import NodeReader

PAGE_SIZE = 16  # nodes; PHP's default memory runs out at about 3,600 servers in one reply
PARALLEL_READS = 4  # single reads, after a page has timed out
PROBE_AFTER = 3  # nodes in a row that cannot be read
PROGRESS_SECONDS = 2

Progress = Callable[[int, int], None]  # nodes read, of how many

log = structlog.get_logger()


class FullRead:
    def __init__(
        self, mirror: MirrorWriter, reader: NodeReader, panel: PanelClient, listing: NodeList
    ) -> None:
        self._mirror, self._reader, self._panel = mirror, reader, panel
        self._listing = listing
        self._listed = [report.id for report in listing.reports]
        self._page_size = min(PAGE_SIZE, listing.per_page or PAGE_SIZE)
        self._done: set[int] = set()
        self._failed_in_a_row = 0
        self._failures: dict[int, PanelError] = {}

    async def run(self, began: datetime, progress: Progress | None) -> None:
        """Raises unless something could be read. The nodes that could not are marked so."""
        mirrored = await self._mirror.node_ids()
        start, told_at = 0, time.monotonic()
        while start < len(self._listed):
            size = self._page_size
            await self._read_span(start, size)
            start += size
            if progress and time.monotonic() - told_at >= PROGRESS_SECONDS:
                told_at = time.monotonic()
                progress(min(start, len(self._listed)), len(self._listed))
        # What the pages missed: nodes that shifted between them, changed under them, or are gone.
        for node_id in sorted({*self._listed, *mirrored}):
            await self._read_alone(node_id)
        if self._listed and self._failures.keys() >= set(self._listed):
            raise self._failures[self._listed[0]]
        if unreadable := self._unreadable(mirrored):
            await self._mirror.apply_reading(Reading(began, unreadable))
        problems = await self._mirror.node_problems()
        if self._listed and problems.keys() >= set(self._listed):
            first = self._listed[0]
            raise PanelError(f"No node of the panel can be read. Node {first}: {problems[first]}.")

    def _unreadable(self, mirrored: Collection[int]) -> list[NodeReport]:
        """A node that is new gets its settings from the list, so that it can be named."""
        return [
            NodeReport(report.id, None if report.id in mirrored else report.node, problem=str(why))
            for report in self._listing.reports
            if (why := self._failures.get(report.id))
        ]

    async def _read_span(self, start: int, size: int) -> None:
        """Read `size` nodes from `start`. A page that the panel cannot serve is read in parts."""
        node_ids = self._listed[start : start + size]
        if size == 1 or not node_ids:
            for node_id in node_ids:
                await self._read_alone(node_id)
            return
        began = await self._mirror.now()
        failures, half = len(self._failures), size // 2
        if self._has_huge_node(node_ids):
            await self._read_halves(start, half)
            return
        try:
            page = await self._panel.node_page(start // size + 1, size)
        except TimedOut:  # Halving would wait as long again at every step.
            await self._read_side_by_side(node_ids)
        except (Overloaded, Garbled):
            await self._read_halves(start, half)
        else:
            self._failed_in_a_row = 0
            self._done |= await self._reader.absorb(self._panel, began, page)
            return
        if len(self._failures) == failures and not self._has_huge_node(node_ids):
            self._page_size = min(self._page_size, half)  # The size was to blame, not a node.

    async def _read_halves(self, start: int, half: int) -> None:
        await self._read_span(start, half)
        await self._read_span(start + half, half)

    def _has_huge_node(self, node_ids: list[int]) -> bool:
        return not self._panel.traits.huge_nodes.isdisjoint(node_ids)

    async def _read_side_by_side(self, node_ids: list[int]) -> None:
        for start in range(0, len(node_ids), PARALLEL_READS):
            reads = map(self._read_alone, node_ids[start : start + PARALLEL_READS])
            for outcome in await asyncio.gather(*reads, return_exceptions=True):
                if outcome is not None:
                    raise outcome

    async def _read_alone(self, node_id: int) -> None:
        if node_id in self._done:
            return
        self._done.add(node_id)
        try:
            await self._reader.read(self._panel, node_id)
        except (Denied, Throttled, Unreachable):
            raise
        except PanelError as error:
            log.warning(str(error), node_id=node_id)
            self._failures[node_id] = error
            self._failed_in_a_row += 1
            if self._failed_in_a_row > PAGE_SIZE:
                raise
            if self._failed_in_a_row % PROBE_AFTER == 0:
                await self._panel.census()  # Raises if it is the panel that is down.
        else:
            self._failed_in_a_row = 0
