"""This process's gateway calls: renewing those that are awaited, and recording their ends."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from app.db.engine import Database
from app.errors import Refusal, TryLater
from app.provisioning.calls import EndCall, renew
from app.reconcile.gateway_replies import Observation, note
from app.reservations.claims import Claim
from app.reservations.writer import Writer

RECORDING_WAIT = 1.0  # seconds, once the panel has answered; WHMCS allows five in all

log = structlog.get_logger()


class OpenCalls:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer
        self._awaited: set[str] = set()  # the owners of their claims
        self._recording: set[asyncio.Task[None]] = set()

    @contextmanager
    def awaiting(self, claim: Claim) -> Iterator[None]:
        self._awaited.add(claim.owner)
        try:
            yield
        finally:
            self._awaited.discard(claim.owner)

    async def renew(self) -> None:
        if self._awaited:
            await renew(self._database, self._awaited)

    async def conclude(self, ending: EndCall, seen: Observation | None = None) -> None:
        """Record the answer. If the database is slow, that goes on after the caller has heard."""
        task = asyncio.create_task(self._record(ending, seen))
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)
        await asyncio.wait([task], timeout=RECORDING_WAIT)

    async def close(self) -> None:
        """Wait for answers that have been passed on, and are still being recorded."""
        await asyncio.gather(*self._recording)

    async def _record(self, ending: EndCall, seen: Observation | None) -> None:
        location_ids = [ending.claim.location_id]
        try:
            if seen:
                await note(self._writer, seen, ending, location_ids)
            else:
                await self._writer.submit(ending, location_ids)
        except Exception as error:
            log_unrecorded(error)


def log_unrecorded(error: Exception) -> None:
    """Log what went wrong after the panel had answered, unless it is an ordinary refusal."""
    if isinstance(error, TryLater) or not isinstance(error, Refusal):
        trace = None if isinstance(error, TryLater) else error
        log.warning("The gateway could not record a reply. The next read will.", exc_info=trace)
