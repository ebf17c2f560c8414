"""Recording when each plan sells out in a location, and when it is back.

Room also comes free by a deadline, with no write that could record it. So a background job
compares the stock with the open periods, and a sale pays nothing for it.
"""

from sqlalchemy import func, insert, select, update

from app.db.engine import Database, Mutex, among
from app.db.tables import sold_out_periods
from app.plans.model import Audience
from app.stock.levels import StockQuery, StockService

CHECK_SECONDS = 2

_period = sold_out_periods.c
_KEY = ("client", "plan", "location_id")
_OPEN = select(_period.id, *(_period[name] for name in _KEY)).where(_period.ended_at.is_(None))


async def track_sold_out(database: Database, service: StockService) -> None:
    """While the panel cannot be read, its last figures go on deciding."""
    # A first reading can take many seconds, and Postgres ends a transaction that idles so long.
    await service.read(StockQuery(Audience()))
    async with database.transaction() as connection:
        # The stock is read under the lock, so a slow replica cannot undo what a quick one saw.
        lock = func.pg_try_advisory_xact_lock(Mutex.SOLD_OUT.value)
        if not await connection.scalar(select(lock)):
            return
        stock, freshness = await service.read(StockQuery(Audience()))
        sold_out = {
            (level.plan.client, level.plan.id, level.location.id)
            for level in stock.levels
            if level.is_sold_out
        }
        open_ids = {tuple(key): period_id for period_id, *key in await connection.execute(_OPEN)}
        if ended := [period_id for key, period_id in open_ids.items() if key not in sold_out]:
            ending = update(sold_out_periods).where(among(_period.id, ended))
            await connection.execute(ending.values(ended_at=freshness.now))
        if begun := [dict(zip(_KEY, key, strict=True)) for key in sold_out - open_ids.keys()]:
            await connection.execute(insert(sold_out_periods).values(began_at=freshness.now), begun)
