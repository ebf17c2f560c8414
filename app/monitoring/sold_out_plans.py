"""The plans that buyers see as sold out, for the alert `plan_sold_out`."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import plans, sold_out_periods
from app.monitoring.alert_kinds import Condition
from app.reservations.location_view import LocationView

NAMES_SHOWN = 5

_period, _plan = sold_out_periods.c, plans.c
_SOLD_OUT = (
    select(_period.location_id, _plan.id, _plan.document["name"].as_string())
    .join(plans, (_plan.client == _period.client) & (_plan.id == _period.plan))
    .where(_period.ended_at.is_(None), _plan.document["listed"].as_boolean())
    .order_by(_plan.number)
)


async def sold_out_plans(
    connection: AsyncConnection, views: Sequence[LocationView]
) -> list[Condition]:
    """Return one for each location in which a listed plan does not fit."""
    ids, names = defaultdict(set), defaultdict(list)
    for location_id, plan_id, name in await connection.execute(_SOLD_OUT):
        ids[location_id].add(plan_id)
        names[location_id].append(name)
    return [
        Condition(
            "plan_sold_out",
            place.id,
            place.id,
            _message(place.name, names[place.id]),
            {"plans": sorted(ids[place.id])},
        )
        for place in (view.location for view in views)
        if place.id in ids
    ]


def _message(location: str, names: list[str]) -> str:
    if len(names) == 1:
        return f"In {location}, the plan {names[0]} is sold out."
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    shown = ", ".join(names[:NAMES_SHOWN])
    return f"In {location}, {len(names)} plans are sold out: {shown}{more}."
