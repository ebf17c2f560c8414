"""Counting the refused orders of each plan, by hour and at the price of that moment."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import plan_refusals
from app.plans.prices import Price
from app.times import hour_of


class RefusedPlan(NamedTuple):
    client: str
    plan: str
    location_id: str
    price: Price | None


async def count_plan_refusals(
    connection: AsyncConnection, counts: Counter[RefusedPlan], at: datetime
) -> None:
    """The caller holds the locations' locks, so no two transactions meet on a row."""
    if not counts:
        return
    statement = insert(plan_refusals)
    added = {"count": plan_refusals.c["count"] + statement.excluded["count"]}
    rows = [
        key._asdict() | {"price": key.price and key.price.model_dump(), "count": count}
        for key, count in counts.items()
    ]
    await connection.execute(
        statement.on_conflict_do_update(constraint=plan_refusals.primary_key, set_=added),
        [row | {"hour": hour_of(at)} for row in rows],
    )
