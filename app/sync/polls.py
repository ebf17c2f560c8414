"""The cheap poll: every node's sums, and the number of servers."""

import asyncio
from contextlib import suppress
from datetime import datetime

from app.db.engine import Database
from app.inventory.comparison import Poll
from app.panel.client import NodeList, PanelClient
from app.panel.errors import AnotherPanel
from app.panel.records import PanelKind
from app.sync.budget import Budget
from app.sync.full_read import PAGE_SIZE
from app.sync.mirror import Mirror, Stock
from app.sync.rereads import Rereads

# How long a poll waits for changed nodes to be re-read before it charges them their polled sums,
# which may count a new server beside the hold that it has not yet been matched to.
ROUTINE_GRACE = 1.0
DEMANDED_GRACE = 5.0


class Poller:
    def __init__(
        self,
        database: Database,
        mirror: Mirror,
        rereads: Rereads,
        budget: Budget,
        *,
        max_staleness: float,
        adopt: bool,
    ) -> None:
        self._database, self._mirror = database, mirror
        self._rereads, self._budget = rereads, budget
        self._adopt = adopt
        self._routine_grace = min(ROUTINE_GRACE, max_staleness / 4)
        self._miscount: tuple[int, int] | None = None
        self._miscount_repeats = 0
        self.needs_full_read = asyncio.Event()

    async def poll(
        self, panel: PanelClient, *, demanded: bool = False, full: bool = False
    ) -> NodeList:
        """Poll, and re-read what changed. `full` marks the poll that opens a full read."""
        began = await self._database.now()
        nodes = await panel.nodes()
        self._budget.poll_cost = nodes.pages + 1
        stock = await self._vouch(nodes, began)
        kind = nodes.kind or await panel.kind()
        homes = {str(report.node.location_id) for report in nodes.reports if report.node}
        locations = None
        if kind is PanelKind.PTERODACTYL and (full or homes - stock.location_ids):
            locations = await panel.locations()
        poll = Poll(began, kind, nodes.reports, locations, await panel.census())

        differing = await self._mirror.differing_nodes(poll, stock)
        new = differing - stock.nodes.keys()
        if not full and len(new) > PAGE_SIZE:  # Pages are cheaper than so many single reads.
            self.needs_full_read.set()
        left_to_pages = new if full or self.needs_full_read.is_set() else set()
        await self._reread(differing - left_to_pages, demanded=demanded)
        await self._mirror.apply_poll(poll)
        if not differing:
            await self._count_servers(poll.census.total)
        return nodes

    async def _reread(self, node_ids: set[int], *, demanded: bool) -> None:
        urgent = await self._mirror.awaited_nodes() if node_ids else ()
        reads = self._rereads.replace_queue(node_ids, urgent=urgent, insist=demanded)
        with suppress(TimeoutError):
            async with asyncio.timeout(DEMANDED_GRACE if demanded else self._routine_grace):
                for read in reads:
                    await read.wait()

    async def _vouch(self, nodes: NodeList, began: datetime) -> Stock:
        """Make sure that this is the panel which the mirror is of."""
        stock = await self._mirror.stock()
        if stock.is_of_another_panel(nodes.reports):
            if not self._adopt:
                raise AnotherPanel
            await self._mirror.forget_panel()
            stock = await self._mirror.stock()
        self._mirror.vouch_for(nodes.reports, began)
        return stock

    async def _count_servers(self, on_panel: int) -> None:
        """A count that is off in the same way twice is no race: something moved no node's sums."""
        counts = on_panel, await self._mirror.server_count()
        self._miscount_repeats = self._miscount_repeats + 1 if counts == self._miscount else 0
        self._miscount = counts if counts[0] != counts[1] else None
        if self._miscount_repeats == 1:
            self.needs_full_read.set()
