"""The cheap poll: every node's sums, and the number of servers."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

import structlog

from app.errors import Busy
from app.inventory.comparison import Poll
from app.panel.client import NodeList, PanelClient, PanelTraits
from app.panel.errors import AnotherPanel, PanelError
from app.panel.parsing import Garbled
from app.panel.records import PanelKind
from app.settings import Settings
from app.sync.budget import Budget, Purpose
from app.sync.clock import ClockWatch
from app.sync.error_log import ErrorLog
from app.sync.full_read import PAGE_SIZE
from app.sync.late_nodes import explain_late_nodes
from app.sync.mirror_writer import MirrorWriter
from app.sync.refresh import poll_is_awaited
from app.sync.rereads import Rereads
from app.sync.transfer_watch import TransferWatch

# How long a poll waits for changed nodes to be re-read before it charges them their polled sums.
ROUTINE_GRACE = 1.0
DEMANDED_GRACE = 5.0
SHORTEST_GAP_SECONDS = 0.25  # between demanded polls, so that a crowd shares one

log = structlog.get_logger()


class Poller:
    def __init__(
        self,
        panels: Mapping[Purpose, PanelClient],
        mirror: MirrorWriter,
        rereads: Rereads,
        budget: Budget,
        error_log: ErrorLog,
        clock: ClockWatch,
        settings: Settings,
        *,
        adopt: bool,
    ) -> None:
        self.wanted = asyncio.Event()  # by somebody who is waiting for it
        self.needs_full_read = asyncio.Event()
        self._panels, self._mirror, self._rereads = panels, mirror, rereads
        self._budget, self._error_log, self._adopt = budget, error_log, adopt
        self._clock, self._transfer_watch = clock, TransferWatch(budget)
        self._panel_url = settings.panel_url
        self._longest_routine_grace = settings.max_staleness / 4
        self._undeclared: set[str] = set()  # nodes' locations that the last list of them lacked
        self._miscount = 0
        self._miscount_repeats = 0

    async def poll_routinely(self) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(began + self._budget.poll_interval - time.monotonic())
            began = time.monotonic()
            if not self._budget.before_first_read:
                await self.try_to_poll(Purpose.ROUTINE_POLL)

    async def poll_on_demand(self) -> None:
        while True:
            await self.wanted.wait()
            self.wanted.clear()
            await self.try_to_poll(Purpose.FRESH_POLL)
            await asyncio.sleep(SHORTEST_GAP_SECONDS)

    async def try_to_poll(self, purpose: Purpose) -> None:
        try:
            await self.poll(purpose)
        except (PanelError, Busy) as error:
            self._error_log.poll_failed(error)
            await self._mirror.note(poll_problem=str(error))
        else:
            self._error_log.poll_succeeded()

    async def poll(self, purpose: Purpose) -> NodeList:
        """Poll, and re-read what changed."""
        panel, opens_full_read = self._panels[purpose], purpose is Purpose.FULL_READ
        await self._clock.check()
        began = await self._mirror.now()
        nodes = await panel.nodes()
        self._budget.poll_cost = nodes.pages + 1
        await self._require_same_panel(nodes, began, panel.traits)
        poll = await self._complete(panel, nodes, began, opens_full_read)

        watched: set[int] = set()
        if not opens_full_read:
            insist = purpose is Purpose.FRESH_POLL
            watched = self._transfer_watch.due(await self._mirror.transfers(), insist=insist)
        differing, totals = await self._mirror.apply_poll(poll, watched, unless_nodes_differ=True)
        new = differing - totals.nodes.keys()
        if not opens_full_read and len(new) > PAGE_SIZE:  # Pages are cheaper than so many reads.
            self.needs_full_read.set()
        left_to_pages = new if opens_full_read or self.needs_full_read.is_set() else set()
        await self._reread(differing - left_to_pages, began, purpose)
        if differing:
            await explain_late_nodes(self._panels[Purpose.REREAD], self._mirror, poll, totals)
            await self._mirror.apply_poll(poll)
        else:
            self._compare_counts(poll.census.total, totals.server_count)
        return nodes

    async def _complete(
        self, panel: PanelClient, nodes: NodeList, began: datetime, opens_full_read: bool
    ) -> Poll:
        """Read the rest of a poll: the count of servers, and the locations and tags if due."""
        kind = nodes.kind or await panel.kind()
        homes = {str(report.node.location_id) for report in nodes.reports if report.node}
        locations = None
        if kind is PanelKind.PTERODACTYL and (
            opens_full_read or homes - self._undeclared - await self._mirror.declared_locations()
        ):
            locations = await panel.locations()
            self._undeclared = homes - {str(place.id) for place in locations}
        if opens_full_read or any(r.id not in self._mirror.node_tags for r in nodes.reports):
            try:
                self._mirror.node_tags = await panel.node_tags(nodes)
            except Garbled as error:
                log.warning(f"The nodes keep the tags that they had. {error}")
        census = await panel.census()
        return Poll(began, kind, nodes.reports, locations, census, self._mirror.node_tags)

    async def _require_same_panel(
        self, nodes: NodeList, began: datetime, traits: PanelTraits
    ) -> None:
        """Make sure that this is the panel which the mirror is of."""
        known = await self._mirror.node_uuids()
        seen = {report.node.uuid for report in nodes.reports if report.node and report.node.uuid}
        is_another = bool(known and seen and not known & seen)
        if is_another and not self._adopt:
            await self._mirror.note(is_another_panel=True)
            raise AnotherPanel
        if is_another:
            await self._mirror.forget_panel()
        await self._mirror.note(panel_url=self._panel_url, is_pterodactyl_2=traits.is_pterodactyl_2)
        self._mirror.note_node_list(nodes.reports, began)

    async def _reread(self, node_ids: set[int], began: datetime, purpose: Purpose) -> None:
        urgent = await self._mirror.awaited_nodes() if node_ids else ()
        if purpose is Purpose.FRESH_POLL:
            insist, grace = True, DEMANDED_GRACE
        else:  # A caller who wants fresh data is answered by whichever poll ends first.
            insist = bool(node_ids) and poll_is_awaited(await self._mirror.state())
            grace = min(DEMANDED_GRACE if insist else ROUTINE_GRACE, self._longest_routine_grace)
        reads = self._rereads.replace_queue(node_ids, began, urgent=urgent, insist=insist)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                for read in reads:
                    await read.wait()

    def _compare_counts(self, on_panel: int, mirrored: int) -> None:
        """Ask for a full read if the count of servers is off in the same way twice.

        That is no race: something has changed that moved no node's sums.
        """
        miscount = on_panel - mirrored
        is_repeat = miscount != 0 and miscount == self._miscount
        self._miscount_repeats = self._miscount_repeats + 1 if is_repeat else 0
        self._miscount = miscount
        if self._miscount_repeats == 1:  # Only once: what a full read leaves, another would too.
            log.info(
                "The count of servers is off, so every node is read.",
                panel=on_panel,
                roost=mirrored,
            )
            self.needs_full_read.set()
