"""When full reads happen, and what is recorded of them."""

import asyncio

import structlog

from app.background import first_to_end
from app.errors import Busy
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.sync.budget import Budget, Purpose
from app.sync.error_log import ErrorLog
from app.sync.full_read import FullRead, Progress
from app.sync.mirror_writer import MirrorWriter
from app.sync.nodes import NodeReader
from app.sync.polls import Poller

LONGEST_RETRY_SECONDS = 15

log = structlog.get_logger()


class FullReadSchedule:
    def __init__(
        self,
        panel: PanelClient,
        mirror: MirrorWriter,
        reader: NodeReader,
        poller: Poller,
        budget: Budget,
        error_log: ErrorLog,
        progress: Progress | None,
    ) -> None:
        self.wanted = asyncio.Event()  # by somebody who is waiting for it
        self._panel, self._mirror, self._reader, self._poller = panel, mirror, reader, poller
        self._budget, self._error_log, self._progress = budget, error_log, progress
        self._cost = 0  # the last one's requests
        self._failures = 0  # in a row

    async def read_for_ever(self) -> None:
        await self._try_to_read()
        self._budget.warn_if_too_small()  # The first poll has shown what a poll costs.
        while True:
            await first_to_end(
                asyncio.sleep(self._delay), self.wanted.wait(), self._poller.needs_full_read.wait()
            )
            if self.wanted.is_set():
                self.wanted.clear()
                await self._try_to_read()
            else:  # A routine read gives way to one that somebody is waiting for.
                await first_to_end(self._try_to_read(), self.wanted.wait())

    async def read(self) -> None:
        self._poller.needs_full_read.clear()
        began, is_first = await self._mirror.now(), self._budget.before_first_read
        requests_before = self._panel.requests
        try:
            listing = await self._poller.poll(Purpose.FULL_READ)
            read = FullRead(self._mirror, self._reader, self._panel, listing)
            await read.run(began, self._progress or (_log_progress if is_first else None))
        except (PanelError, Busy) as error:
            await self._mirror.note(full_read_failed_at=began, full_read_problem=str(error))
            raise
        self._cost = self._panel.requests - requests_before
        if is_first:
            self._budget.before_first_read = False
            if (await self._mirror.now() - began).total_seconds() > self._budget.poll_interval:
                # So that sales do not open on old figures.
                await self._poller.try_to_poll(Purpose.ROUTINE_POLL)
        await self._mirror.note(full_read_at=began, full_read_problem=None)

    async def _try_to_read(self) -> None:
        try:
            await self.read()
        except (PanelError, Busy) as error:
            self._failures += 1
            self._error_log.full_read_failed(error)
        else:
            self._failures = 0
            self._error_log.full_read_succeeded()

    @property
    def _delay(self) -> float:
        """Seconds until the next full read: sooner after a failure."""
        routine = self._budget.full_read_interval(self._cost)
        return min(routine, self._failures, LONGEST_RETRY_SECONDS) if self._failures else routine


def _log_progress(read: int, total: int) -> None:
    log.info(f"The first read of the panel has done {read} of {total} nodes.")
