"""Finding where a deadline has passed that nothing has recorded yet."""

from sqlalchemy import select

from app.db.engine import CLOCK, Database
from app.db.tables import IS_OPEN, reservations


async def locations_with_lapsed_holds(database: Database) -> list[str]:
    lapsed = reservations.c.expires_at <= select(CLOCK).scalar_subquery()
    query = select(reservations.c.location_id).where(IS_OPEN, lapsed).distinct()
    async with database.snapshot() as connection:
        return list(await connection.scalars(query))
