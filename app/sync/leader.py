"""Leader election, and what the leader runs: every read of the panel, and the node checks."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import httpx
import structlog

from app.background import first_to_end
from app.db.engine import Database
from app.db.outages import Outage
from app.errors import SetupError, TryLater
from app.inventory.freshness import PanelState, is_ahead
from app.panel.client import PanelClient, PanelTraits
from app.panel.errors import PanelError
from app.panel.transport import Transport, open_http
from app.reservations.writer import Writer
from app.settings import Settings
from app.sync.budget import Budget, Purpose
from app.sync.clock import ClockSetBack, ClockWatch, distrust_stored_times
from app.sync.error_log import ErrorLog
from app.sync.full_read import Progress
from app.sync.full_read_schedule import FullReadSchedule
from app.sync.lease import Lease, LeaseLost
from app.sync.mirror_writer import MirrorWriter
from app.sync.node_checks import NodeChecks
from app.sync.nodes import NodeReader
from app.sync.polls import Poller
from app.sync.rereads import Rereads
from app.sync.unresolved_calls import resolve_calls

RETRY_SECONDS = 0.5
LISTEN_SECONDS = 0.1  # how often the leader looks for a replica's request for a read

log = structlog.get_logger()


async def keep_in_sync(database: Database, writer: Writer, settings: Settings) -> None:
    """Read the panel whenever nobody else does. Runs until it is cancelled."""
    lease, clock = Lease(database), ClockWatch(database)
    logged = None
    async with open_http(settings) as http:

        async def serve() -> None:
            await Term(database, writer, lease, clock, http, settings).serve()

        try:
            while True:
                try:
                    taken = await lease.try_to_take()
                    logged = None
                    if taken:
                        log.info("This process now reads the panel.")
                        await _despite_clock_steps(serve, clock, writer, settings)
                except LeaseLost:
                    log.info("Another process now reads the panel.")
                except TryLater as error:
                    reason = error.diagnosis if isinstance(error, Outage) else error.detail
                    if reason != logged:
                        log.error(logged := reason)
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            await lease.release()


async def sync_once(
    database: Database,
    writer: Writer,
    settings: Settings,
    *,
    adopt: bool = False,
    progress: Progress | None = None,
) -> None:
    """One full read with these settings. A running server stands aside meanwhile."""
    lease, clock = Lease(database, one_off=True), ClockWatch(database)
    async with open_http(settings) as http:

        async def read() -> None:
            await Term(
                database, writer, lease, clock, http, settings, adopt=adopt, progress=progress
            ).read_once()

        while not await lease.try_to_take():  # Another one-off read is under way.
            await asyncio.sleep(RETRY_SECONDS)
        try:
            await _despite_clock_steps(read, clock, writer, settings)
        except PanelError as error:
            raise SetupError(str(error)) from None
        except LeaseLost:
            raise SetupError("Another process took over reading the panel: try again.") from None
        finally:
            await lease.release()


async def _despite_clock_steps(
    run_term: Callable[[], Awaitable[None]], clock: ClockWatch, writer: Writer, settings: Settings
) -> None:
    """Run a term, and a new one that remembers nothing whenever the clock has been set back."""
    while True:
        try:
            return await run_term()
        except ClockSetBack:
            log.warning("The database's clock was set back, so the panel is read afresh.")
            await distrust_stored_times(writer, settings.max_staleness)
            clock.start_afresh()


class Term:
    """The readers that one process runs from taking the lease until it loses it."""

    def __init__(
        self,
        database: Database,
        writer: Writer,
        lease: Lease,
        clock: ClockWatch,
        http: httpx.AsyncClient,
        settings: Settings,
        *,
        adopt: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._database, self._writer, self._lease = database, writer, lease
        self._clock = clock
        self._budget = budget = Budget(database, lease, settings)
        self._mirror = mirror = MirrorWriter(database, writer, lease)
        self._reader = reader = NodeReader(mirror)
        traits = PanelTraits()
        panels = {each: PanelClient(Transport(http, budget.gate(each)), traits) for each in Purpose}
        self._high_priority, low_priority = panels[Purpose.REREAD], panels[Purpose.FULL_READ]
        self._node_checks = NodeChecks(database, writer, lease, settings.node_check_interval)
        error_log = ErrorLog()
        self._rereads = Rereads(
            reader, budget, high_priority=self._high_priority, low_priority=low_priority
        )
        self._poller = Poller(
            panels, mirror, self._rereads, budget, error_log, clock, settings, adopt=adopt
        )
        self._full_reads = FullReadSchedule(
            low_priority, mirror, reader, self._poller, budget, error_log, progress
        )

    async def serve(self) -> None:
        """Keep the mirror up to date. Ends only by raising, as when the lease is lost."""
        reading = self._alongside_polls(self._full_reads.read_for_ever)
        await first_to_end(reading, self._node_checks.run())

    async def read_once(self) -> None:
        await self._alongside_polls(self._full_reads.read)

    async def _alongside_polls(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # Every term opens with a full read, which answers whatever was asked before it.
        answered = await self._mirror.state()
        self._budget.before_first_read = answered.full_read_at is None
        await first_to_end(
            work(),
            self._lease.keep(),
            self._rereads.run(),
            resolve_calls(self._database, self._writer, self._reader, self._high_priority),
            self._poller.poll_routinely(),
            self._poller.poll_on_demand(),
            self._listen(answered),
        )

    async def _listen(self, seen: PanelState) -> None:
        """Start the reads that any process has asked for, and notice if the clock is stepped."""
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
                self._full_reads.wanted.set()
            seen = state
