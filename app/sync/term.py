"""One term as the panel's reader: from taking the lease to losing it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any

import httpx
import structlog

from app.db.engine import Database
from app.errors import Busy
from app.inventory.comparison import Reading
from app.inventory.freshness import PanelState, read_panel_state
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.panel.records import NodeReport
from app.panel.transport import Transport
from app.reservations.books import Books
from app.settings import Settings
from app.sync.budget import Budget, Purpose
from app.sync.doubts import settle_doubts
from app.sync.full_read import FullRead, Progress
from app.sync.lease import Lease
from app.sync.mirror import Mirror
from app.sync.nodes import NodeReader
from app.sync.polls import Poller
from app.sync.rereads import Rereads
from app.sync.tasks import first_to_end

LISTEN_SECONDS = 0.1  # how often it looks for a replica's request for a read
LONGEST_RETRY_SECONDS = 15
SHORTEST_GAP_SECONDS = 0.25  # between demanded polls, so that a crowd shares one

log = structlog.get_logger()


class Term:
    def __init__(
        self,
        database: Database,
        books: Books,
        lease: Lease,
        http: httpx.AsyncClient,
        settings: Settings,
        *,
        adopt: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._database, self._books, self._lease = database, books, lease
        self._budget = Budget(database, lease, settings)
        self._panel = {
            purpose: PanelClient(Transport(http, self._budget.gate(purpose))) for purpose in Purpose
        }
        self._mirror = Mirror(database, books, lease)
        self._reader = NodeReader(database, self._mirror)
        eager, thrifty = self._panel[Purpose.REREAD], self._panel[Purpose.FULL_READ]
        self._rereads = Rereads(self._reader, self._budget, eager=eager, thrifty=thrifty)
        self._max_staleness, self._sync_interval = settings.max_staleness, settings.sync_interval
        self._poller = Poller(
            database,
            self._mirror,
            self._rereads,
            self._budget,
            max_staleness=self._max_staleness,
            adopt=adopt,
        )
        self._poll_wanted = asyncio.Event()
        self._full_read_wanted = asyncio.Event()
        self._full_read_cost = 0
        self._full_read_failures = 0
        self._progress = progress
        self._complaints: set[str] = set()

    async def serve(self) -> None:
        """Keep the mirror up to date. Ends only by raising, as when the lease is lost."""
        await self._alongside_polls(self._read_in_full_for_ever)

    async def read_once(self) -> None:
        await self._alongside_polls(self._read_in_full)

    async def _alongside_polls(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # Every term opens with a full read, which answers whatever was asked before it.
        answered = await self._state()
        self._budget.before_first_read = answered.full_read_at is None
        await first_to_end(
            work(),
            self._lease.keep(),
            self._rereads.run(),
            settle_doubts(self._database, self._books, self._reader, self._panel[Purpose.REREAD]),
            self._poll_routinely(),
            self._poll_on_demand(),
            self._listen(answered),
        )

    async def _listen(self, seen: PanelState) -> None:
        while True:
            await asyncio.sleep(LISTEN_SECONDS)
            state = await self._state()
            if state.poll_wanted_at != seen.poll_wanted_at:
                self._poll_wanted.set()
            if state.full_read_wanted_at != seen.full_read_wanted_at:
                self._full_read_wanted.set()
            seen = state

    async def _poll_routinely(self) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(began + self._budget.poll_interval - time.monotonic())
            began = time.monotonic()
            if not self._budget.before_first_read:
                await self._poll(Purpose.ROUTINE_POLL)

    async def _poll_on_demand(self) -> None:
        while True:
            await self._poll_wanted.wait()
            self._poll_wanted.clear()
            await self._poll(Purpose.FRESH_POLL)
            await asyncio.sleep(SHORTEST_GAP_SECONDS)

    async def _poll(self, purpose: Purpose) -> None:
        try:
            await self._poller.poll(self._panel[purpose], demanded=purpose is Purpose.FRESH_POLL)
        except (PanelError, Busy) as error:
            self._complain(error)
            await self._mirror.note(poll_problem=str(error))
        else:
            if self._full_read_failures == 0:
                self._recover()

    async def _read_in_full_for_ever(self) -> None:
        await self._try_full_read()
        if self._budget.poll_interval >= self._max_staleness > self._sync_interval:
            log.warning(
                f"ROOST_PANEL_BUDGET allows a poll only every {self._budget.poll_interval:.1f} "
                "seconds, so sales will stop between polls: raise it, or ROOST_MAX_STALENESS."
            )
        while True:
            await first_to_end(
                asyncio.sleep(self._until_next_full_read),
                self._full_read_wanted.wait(),
                self._poller.needs_full_read.wait(),
            )
            if self._full_read_wanted.is_set():
                self._full_read_wanted.clear()
                await self._try_full_read()
            else:  # A routine read gives way to one that somebody is waiting for.
                await first_to_end(self._try_full_read(), self._full_read_wanted.wait())

    @property
    def _until_next_full_read(self) -> float:
        routine = self._budget.full_read_interval(self._full_read_cost)
        if self._full_read_failures:
            return min(routine, self._full_read_failures, LONGEST_RETRY_SECONDS)
        return routine

    async def _try_full_read(self) -> None:
        try:
            await self._read_in_full()
        except (PanelError, Busy) as error:
            self._full_read_failures += 1
            self._complain(error)
        else:
            self._full_read_failures = 0
            self._recover()

    async def _read_in_full(self) -> None:
        self._poller.needs_full_read.clear()
        panel, began = self._panel[Purpose.FULL_READ], await self._database.now()
        try:
            listing = await self._poller.poll(panel, full=True)
            mirrored = (await self._mirror.stock()).nodes
            read = FullRead(self._database, self._reader, panel, listing)
            first = _log_progress if self._budget.before_first_read else None
            await read.run(mirrored, self._progress or first)
            if unreadable := [
                NodeReport(
                    report.id, None if report.id in mirrored else report.node, problem=str(why)
                )
                for report in listing.reports
                if (why := read.failures.get(report.id))
            ]:
                await self._mirror.apply_reading(Reading(began, unreadable))
        except (PanelError, Busy) as error:
            await self._mirror.note(full_read_failed_at=began, full_read_problem=str(error))
            raise
        self._full_read_cost = read.requests + self._budget.poll_cost + 1
        if self._budget.before_first_read:
            await self._begin_polling(since=began)
        await self._mirror.note(full_read_at=began, full_read_problem=None)

    async def _begin_polling(self, since: datetime) -> None:
        self._budget.before_first_read = False
        if (await self._database.now() - since).total_seconds() > self._budget.poll_interval:
            await self._poll(Purpose.ROUTINE_POLL)  # so that sales do not open on old figures

    def _complain(self, error: Exception) -> None:
        """Log a problem once, not at every poll."""
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            log.error(str(error))

    def _recover(self) -> None:
        if self._complaints:
            self._complaints.clear()
            log.info("The panel can be read again.")

    async def _state(self) -> PanelState:
        async with self._database.autocommit() as connection:
            return await read_panel_state(connection)


def _log_progress(read: int, total: int) -> None:
    log.info(f"The first read of the panel has done {read} of {total} nodes.")
