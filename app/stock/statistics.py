"""What each plan sold in a period, and what it could not. Every figure is a count of records."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import (
    IS_IN_LINE,
    IS_SALE_OF_A_PLAN,
    plan_refusals,
    reservations,
    sold_out_periods,
)
from app.plans.prices import Price, total
from app.reservations.model import Status
from app.times import hour_of

Key = tuple[str, str, str]  # client, plan and location
Query = Select[*tuple[Any, ...]]

_hold, _refusal, _period = reservations.c, plan_refusals.c, sold_out_periods.c
_HOLD_KEY = _hold.client, _hold.plan, _hold.ordered_location_id
_REFUSAL_KEY = _refusal.client, _refusal.plan, _refusal.location_id
_PERIOD_KEY = _period.client, _period.plan, _period.location_id


@dataclass(frozen=True, slots=True)
class PlanFigures:
    client: str
    plan: str
    location_id: str
    sold: Annotated[int, Field(description="Made in the period, and confirmed or fulfilled.")]
    refused: int
    waiting: Annotated[int, Field(description="Holds that are `waiting` now.")]
    sold_out_seconds: int
    refused_value: Annotated[list[Price], Field(description="A month of each, by currency.")]
    waiting_value: Annotated[list[Price], Field(description="A month of each, by currency.")]


async def figures_by_plan(
    connection: AsyncConnection, since: datetime, now: datetime, location_id: str | None
) -> list[PlanFigures]:
    """A row for each plan and location that has anything to count, deleted plans included."""

    async def rows(query: Query) -> dict[Key, list[Any]]:
        """Group by all but the last column, and file the rest of each row under its key."""
        *grouped, _ = query.selected_columns
        if location_id is not None:
            query = query.where(grouped[2] == location_id)
        found = defaultdict(list)
        for row in await connection.execute(query.group_by(*grouped)):
            found[row[:3]].append(row[3:])
        return found

    sold = await rows(
        select(*_HOLD_KEY, func.count()).where(IS_SALE_OF_A_PLAN, _hold.created_at >= since)
    )
    refused = await rows(
        select(*_REFUSAL_KEY, _refusal.price, func.sum(_refusal["count"])).where(
            _refusal.hour >= hour_of(since)
        )
    )
    is_waiting = IS_IN_LINE, _hold.status == Status.WAITING, _hold.expires_at > now
    waiting = await rows(
        select(*_HOLD_KEY, _hold.price, func.count()).where(*is_waiting, _hold.plan.is_not(None))
    )
    sold_out = await rows(
        select(*_PERIOD_KEY, func.sum(_seconds_between(since, now))).where(
            _period.ended_at.is_(None) | (_period.ended_at > since)
        )
    )
    return [
        PlanFigures(
            *key,
            sold=_sum(sold[key]),
            refused=_sum(refused[key]),
            waiting=_sum(waiting[key]),
            sold_out_seconds=_sum(sold_out[key]),
            refused_value=_value(refused[key]),
            waiting_value=_value(waiting[key]),
        )
        for key in sorted({*sold, *refused, *waiting, *sold_out})
    ]


def _seconds_between(since: datetime, now: datetime) -> ColumnElement[Any]:
    """How much of a sold-out period lies between these times. An open one lasts until `now`."""
    length = func.least(_period.ended_at, now) - func.greatest(_period.began_at, since)
    return func.extract("epoch", func.greatest(length, timedelta(0)))


def _sum(rows: list[Any]) -> int:
    return round(sum(row[-1] for row in rows))


def _value(rows: list[Any]) -> list[Price]:
    return total((Price.model_validate(price), int(count)) for price, count in rows if price)
