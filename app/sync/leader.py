"""Standing for the lease: every process does, and one at a time reads the panel."""

import asyncio

import structlog

from app.db.engine import Database
from app.errors import SetupError, TryLater
from app.panel.errors import PanelError
from app.panel.transport import open_http
from app.reservations.books import Books
from app.settings import Settings
from app.sync.full_read import Progress
from app.sync.lease import Lease, LeaseLost
from app.sync.term import Term

STAND_SECONDS = 0.5
NO_DATABASE = "The database does not answer: check Postgres, and ROOST_DATABASE_URL if it is set."

log = structlog.get_logger()


async def keep_in_sync(database: Database, books: Books, settings: Settings) -> None:
    """Read the panel whenever nobody else does. Runs until it is cancelled."""
    lease = Lease(database)
    database_is_up = True
    async with open_http(*settings.panel()) as http:
        try:
            while True:
                try:
                    taken = await lease.try_to_take()
                    database_is_up = True
                    if taken:
                        log.info("This process now reads the panel.")
                        await Term(database, books, lease, http, settings).serve()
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
    lease = Lease(database, one_off=True)
    async with open_http(*settings.panel()) as http:
        while not await lease.try_to_take():  # Another one-off read is under way.
            await asyncio.sleep(STAND_SECONDS)
        try:
            await Term(
                database, books, lease, http, settings, adopt=adopt, progress=progress
            ).read_once()
        except PanelError as error:
            raise SetupError(str(error)) from None
        except LeaseLost:
            raise SetupError("Another process took over reading the panel: try again.") from None
        finally:
            await lease.release()
