"""The mirror of the panel, as a command reads and changes it."""

from sqlalchemy import select

from app.cli.output import show_progress
from app.db.engine import CLOCK, Database
from app.db.tables import sync_lease
from app.errors import SetupError
from app.inventory.freshness import Freshness, read_panel_state
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer
from app.settings import Settings
from app.sync.leader import sync_once
from app.sync.panel_identity import require_own_panel


def views_and_writer(database: Database, settings: Settings) -> tuple[ViewCache, Writer]:
    views = ViewCache(database, settings.max_staleness)
    return views, Writer(database, views)


async def read_fleet(
    database: Database, settings: Settings, *, may_read: bool = True
) -> tuple[list[LocationView], Freshness, str | None]:
    """Return every location, the age of its figures, and why the last read of the panel failed.

    With `may_read`, any panel that is set is read first, unless a running Roost does that.
    """
    views, writer = views_and_writer(database, settings)
    async with database.autocommit() as connection:
        served = await connection.scalar(select(sync_lease.c.expires_at > CLOCK))
        problem = (await read_panel_state(connection)).problem
    if may_read and settings.has_panel and (not served or (await views.all())[1].stale):
        try:
            await require_own_panel(database, settings)
            await sync_once(database, writer, settings, progress=show_progress)
            problem = None
        except SetupError as error:
            problem = str(error)
    return *await views.all(), problem
