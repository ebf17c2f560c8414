"""`roost expire`. Cron runs it each minute, so it imports only what that minute needs."""

from app.cli.database import run_with_database
from app.cli.output import count
from app.db.engine import Database
from app.reservations.lapsed import locations_with_lapsed_holds
from app.settings import Settings


def expire() -> None:
    """Record the holds that have lapsed."""
    settings = Settings.load()

    async def record(database: Database) -> int:
        if not await locations_with_lapsed_holds(database):
            return 0
        from app.reservations.view_cache import ViewCache
        from app.reservations.writer import Writer

        return await Writer(database, ViewCache(database, settings.max_staleness)).expire()

    print(f"Expired {count(run_with_database(settings, record), 'hold')}.")
