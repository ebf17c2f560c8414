"""Monitoring's recurring work. Every process runs it; the database keeps it from being doubled."""

from functools import partial

from app.background import first_to_end
from app.db.engine import Database
from app.events import outbox
from app.events.channels import channels
from app.monitoring import alerts
from app.monitoring.history import take_samples
from app.monitoring.retention import prune
from app.monitoring.rollup import roll_up
from app.reservations.view_cache import ViewCache
from app.settings import Settings
from app.sync.upkeep import every

SAMPLE_SECONDS = 60
ROLL_UP_SECONDS = 60
PRUNE_SECONDS = 600


async def monitor(database: Database, views: ViewCache, settings: Settings) -> None:
    """Runs until it is cancelled."""
    async with channels(settings) as found:
        workers = [outbox.OutboxWorker(database, channel) for channel in found]
        await first_to_end(
            every(alerts.REVIEW_SECONDS, partial(alerts.review_alerts, database, views)),
            every(SAMPLE_SECONDS, partial(take_samples, database, views)),
            every(ROLL_UP_SECONDS, partial(roll_up, database)),
            every(PRUNE_SECONDS, partial(prune, database)),
            *(every(outbox.CHECK_SECONDS, each.run_once, abruptly=True) for each in workers),
        )
