"""Small recurring jobs. Every process runs them; doing one twice is harmless."""

import asyncio
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any

import structlog
from sqlalchemy import delete

from app.background import to_the_end
from app.db.engine import CLOCK, Database
from app.db.tables import gone_servers
from app.errors import TryLater
from app.events.feed import Feed
from app.inventory.health import forget_old_health
from app.inventory.locations import trim_journal
from app.reservations.idempotency import forget_old_receipts

TIDY_SECONDS = 30
LONGEST_READ = timedelta(hours=1)

log = structlog.get_logger()


async def every(
    seconds: float, job: Callable[[], Coroutine[Any, Any, object]], *, abruptly: bool = False
) -> None:
    """A shutdown waits for a run to end, unless the job takes no lock and may stop `abruptly`."""
    while True:
        await asyncio.sleep(seconds)
        try:
            await (job() if abruptly else to_the_end(job()))
        except TryLater:
            continue  # The next run makes up for it, and the sync reports an outage.
        except Exception:
            log.exception("A background job failed.")


async def tidy(database: Database) -> None:
    await Feed(database).number_new_events()  # so that a reader never meets a long backlog
    async with database.autocommit() as connection:
        await trim_journal(connection)
        await forget_old_receipts(connection)
        await forget_old_health(connection)
        await connection.execute(
            delete(gone_servers).where(gone_servers.c.at < CLOCK - LONGEST_READ)
        )
