"""One term as the panel's reader, from taking the lease to losing it: what runs side by side."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

import httpx

from app.db.engine import Database
from app.inventory.freshness import PanelState, is_ahead
from app.panel.client import PanelClient
from app.panel.transport import Transport
from app.reservations.writer import Books
from app.settings import Settings
from app.sync.budget import Budget, Purpose
from app.sync.clock import ClockSetBack, ClockWatch
from app.sync.complaints import Complaints
from app.sync.doubts import settle_doubts
from app.sync.full_read import Progress
from app.sync.full_reader import FullReader
from app.sync.lease import Lease
from app.sync.mirror import Mirror
from app.sync.nodes import NodeReader
from app.sync.polls import Poller
from app.sync.rereads import Rereads
from app.sync.tasks import first_to_end

LISTEN_SECONDS = 0.1  # how often it looks for a replica's request for a read


class Term:
    def __init__(
        self,
        database: Database,
        books: Books,
        lease: Lease,
        clock: ClockWatch,
        http: httpx.AsyncClient,
        settings: Settings,
        *,
        adopt: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._database, self._books, self._lease = database, books, lease
        self._clock = clock
        self._budget = budget = Budget(database, lease, settings)
        self._mirror = mirror = Mirror(database, books, lease)
        self._reader = reader = NodeReader(mirror)
        panels = {each: PanelClient(Transport(http, budget.gate(each))) for each in Purpose}
        self._eager, thrifty = panels[Purpose.REREAD], panels[Purpose.FULL_READ]
        complaints = Complaints()
        self._rereads = Rereads(reader, budget, eager=self._eager, thrifty=thrifty)
        self._poller = Poller(
            panels, mirror, self._rereads, budget, complaints, clock, settings, adopt=adopt
        )
        self._full_reader = FullReader(
            thrifty, mirror, reader, self._poller, budget, complaints, progress
        )

    async def serve(self) -> None:
        """Keep the mirror up to date. Ends only by raising, as when the lease is lost."""
        await self._alongside_polls(self._full_reader.read_for_ever)

    async def read_once(self) -> None:
        await self._alongside_polls(self._full_reader.read)

    async def _alongside_polls(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # Every term opens with a full read, which answers whatever was asked before it.
        answered = await self._mirror.state()
        self._budget.before_first_read = answered.full_read_at is None
        await first_to_end(
            work(),
            self._lease.keep(),
            self._rereads.run(),
            settle_doubts(self._database, self._books, self._reader, self._eager),
            self._poller.poll_routinely(),
            self._poller.poll_on_demand(),
            self._listen(answered),
        )

    async def _listen(self, seen: PanelState) -> None:
        while True:
            await asyncio.sleep(LISTEN_SECONDS)
            asked_at = time.monotonic()
            state = await self._mirror.state()
            if is_ahead(state.polled_at, state.now):
                raise ClockSetBack
            jumped_forward = self._clock.compare(state.now, asked_at)
            if jumped_forward or state.poll_wanted_at != seen.poll_wanted_at:
                self._poller.wanted.set()
            if state.full_read_wanted_at != seen.full_read_wanted_at:
                self._full_reader.wanted.set()
            seen = state
