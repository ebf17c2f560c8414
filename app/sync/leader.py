"""Standing for the lease: every process does, and one at a time reads the panel."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from app.db.engine import Database
from app.errors import SetupError, TryLater
from app.panel.errors import PanelError
from app.panel.transport import open_http
from app.reservations.writer import Books
from app.settings import Settings
from app.sync.clock import ClockSetBack, ClockWatch, distrust_stored_times
from app.sync.full_read import Progress
from app.sync.lease import Lease, LeaseLost
from app.sync.term import Term

STAND_SECONDS = 0.5
NO_DATABASE = "The database does not answer: check Postgres, and ROOST_DATABASE_URL if it is set."

log = structlog.get_logger()


async def keep_in_sync(database: Database, books: Books, settings: Settings) -> None:
    """Read the panel whenever nobody else does. Runs until it is cancelled."""
    lease, clock = Lease(database), ClockWatch(database)
    database_is_up = True
    async with open_http(*settings.panel()) as http:

        async def serve() -> None:
            await Term(database, books, lease, clock, http, settings).serve()

        try:
            while True:
                try:
                    taken = await lease.try_to_take()
                    database_is_up = True
                    if taken:
                        log.info("This process now reads the panel.")
                        await _despite_clock_steps(serve, clock, books, settings)
                except LeaseLost:
                    log.info("Another process now reads the panel.")
                except TryLater:
                    if database_is_up:
                        log.error(NO_DATABASE)
                    database_is_up = False
                except Exception:
                    log.exception("Reading the panel failed, and will start again.")
                    await asyncio.sleep(min(settings.sync_interval, 5))
                await asyncio.sleep(STAND_SECONDS)
        finally:
            await lease.release()


async def sync_once(
    database: Database,
    books: Books,
    settings: Settings,
    *,
    adopt: bool = False,
    progress: Progress | None = None,
) -> None:
    """One full read with these settings. A running server stands aside meanwhile."""
    lease, clock = Lease(database, one_off=True), ClockWatch(database)
    async with open_http(*settings.panel()) as http:

        async def read() -> None:
            await Term(
                database, books, lease, clock, http, settings, adopt=adopt, progress=progress
            ).read_once()

        while not await lease.try_to_take():  # Another one-off read is under way.
            await asyncio.sleep(STAND_SECONDS)
        try:
            await _despite_clock_steps(read, clock, books, settings)
        except PanelError as error:
            raise SetupError(str(error)) from None
        except LeaseLost:
            raise SetupError("Another process took over reading the panel: try again.") from None
        finally:
            await lease.release()


async def _despite_clock_steps(
    run_term: Callable[[], Awaitable[None]], clock: ClockWatch, books: Books, settings: Settings
) -> None:
    """Run a term, and a new one that remembers nothing whenever the clock has been set back."""
    while True:
        try:
            return await run_term()
        except ClockSetBack:
            log.warning("The database's clock was set back, so the panel is read afresh.")
            await distrust_stored_times(books, settings.max_staleness)
            clock.start_afresh()
