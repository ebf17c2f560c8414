"""Having a line served when nothing else is being written in its location."""

from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database
from app.db.prepared import Prepared
from app.db.tables import IS_IN_LINE, locations, reservations
from app.errors import LocationNotFound
from app.inventory.locations import Touched, lock_locations, new_version
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer

CHECK_SECONDS = 1.0

_WITH_A_LINE = Prepared(
    select(locations.c.id).where(
        exists().where(reservations.c.location_id == locations.c.id, IS_IN_LINE)
    )
)


class _Retry:
    """A command that has those who were held back tried again. The writer does the rest."""

    def declare(self, needs: Needs) -> None:
        pass

    def apply(self, work: UnitOfWork) -> None:
        for view in work.views.values():
            if view.line.held_back:
                view.line.note_freed(node.id for node in view.fleet)


async def watch_lines(database: Database, views: ViewCache, writer: Writer) -> None:
    """Lock only the locations where something has changed since this process last searched."""
    async with database.autocommit() as connection:
        rows = await _WITH_A_LINE.fetch(connection)
    for row in rows:
        try:
            view, freshness = await views.one(row.id)
        except LocationNotFound:  # It has lost its last node.
            continue
        if not freshness.stale and (view.line.needs_search or view.line.held_back):
            await writer.submit(_Retry(), [row.id])


async def reconsider_lines(connection: AsyncConnection) -> None:
    """Have every line searched afresh, after a change that no view would notice."""
    location_ids = [row.id for row in await _WITH_A_LINE.fetch(connection)]
    for location_id in await lock_locations(connection, location_ids):
        await new_version(connection, location_id, Touched(everything=True))
