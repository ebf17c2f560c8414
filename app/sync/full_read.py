"""The full read: every node's servers and ports, a page at a time, while polls go on."""

import structlog

from app.db.engine import Database
from app.panel.client import NodeList, PanelClient
from app.panel.errors import Denied, Overloaded, PanelError, Throttled, Unreachable
from app.sync.nodes import NodeReader

PAGE_SIZE = 16  # nodes; PHP's default memory runs out at about 3,600 servers in one reply
HOPELESS_AFTER = 3  # nodes in a row that cannot be read

log = structlog.get_logger()


class FullRead:
    def __init__(
        self, database: Database, reader: NodeReader, panel: PanelClient, listing: NodeList
    ) -> None:
        self._database, self._reader, self._panel = database, reader, panel
        self._listed = [report.id for report in listing.reports]
        self._page_size = min(PAGE_SIZE, listing.per_page or PAGE_SIZE)
        self._done: set[int] = set()
        self._failed_in_a_row = 0
        self.failures: dict[int, PanelError] = {}
        self.requests = 0

    async def run(self, mirrored: set[int]) -> None:
        """Raises unless something could be read. A few nodes that cannot are in `failures`."""
        start = 0
        while start < len(self._listed):
            size = self._page_size
            await self._read_span(start, size)
            start += size
        # What the pages missed: nodes that shifted between them, changed under them, or are gone.
        for node_id in sorted({*self._listed, *mirrored}):
            await self._read_alone(node_id)
        if self._listed and self.failures.keys() >= set(self._listed):
            raise self.failures[self._listed[0]]

    async def _read_span(self, start: int, size: int) -> None:
        """Read `size` nodes from `start`. A page too large for the panel is read in halves."""
        if start >= len(self._listed):
            return
        if size == 1:
            await self._read_alone(self._listed[start])
            return
        began = await self._database.now()
        self.requests += 1
        try:
            page = await self._panel.node_page(start // size + 1, size)
        except Overloaded:
            failures, half = len(self.failures), size // 2
            await self._read_span(start, half)
            await self._read_span(start + half, half)
            if len(self.failures) == failures:  # The size was to blame, not one of the nodes.
                self._page_size = min(self._page_size, half)
        else:
            self._failed_in_a_row = 0
            self._done |= await self._reader.absorb(began, page)

    async def _read_alone(self, node_id: int) -> None:
        if node_id in self._done:
            return
        self._done.add(node_id)
        self.requests += 1
        try:
            await self._reader.read(node_id)
        except (Denied, Throttled, Unreachable):
            raise
        except PanelError as error:
            self._failed_in_a_row += 1
            if self._failed_in_a_row == HOPELESS_AFTER:
                raise
            log.warning(str(error), node_id=node_id)
            self.failures[node_id] = error
        else:
            self._failed_in_a_row = 0
