"""What is wrong at this moment. Each condition that holds is an open alert."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import panel_state
from app.inventory.freshness import Freshness, read_panel_state
from app.monitoring.alert_kinds import Condition, Key
from app.monitoring.obstacles import cure_for, how_full
from app.monitoring.refused_orders import refused_orders
from app.monitoring.sold_out_plans import sold_out_plans
from app.monitoring.troubled_nodes import troubled_nodes
from app.monitoring.troubled_orders import troubled_orders
from app.placement.for_sale import for_sale
from app.reservations.location_view import LocationView

HYSTERESIS = 5  # percentage points below its threshold at which a capacity alert clears


async def conditions(
    connection: AsyncConnection,
    views: Sequence[LocationView],
    freshness: Freshness,
    open_already: Collection[Key],
) -> list[Condition]:
    return [
        *(found for view in views for found in capacity_conditions(view, open_already)),
        *await troubled_orders(connection, views, freshness.now),
        *await refused_orders(connection, freshness.now),
        *await _panel(connection, freshness),
        *await troubled_nodes(connection, views),
        *await sold_out_plans(connection, views),
    ]


def capacity_conditions(view: LocationView, open_already: Collection[Key]) -> Iterator[Condition]:
    policy, place, stock = view.policy.alerts, view.location, for_sale(view.fleet)
    levels = {
        "capacity_warning": policy.warning_percent,
        "capacity_critical": policy.critical_percent,
    }
    for measure, percent in stock.fullness().items():
        for level, threshold in levels.items():
            subject = f"{place.id}/{measure}"
            margin = min(HYSTERESIS, threshold / 2) if (level, subject) in open_already else 0
            if round(percent, 6) >= threshold - margin:
                data: dict[str, Any] = {
                    "resource": measure,
                    "percent": round(percent, 1),
                    "sold_out": stock.is_sold_out and measure in stock.bottlenecks,
                }
                if data["sold_out"] or level == "capacity_critical":
                    data["advice"] = cure_for(stock, measure)
                message = f"In {place.name}, {how_full(stock, measure)}"
                yield Condition(level, subject, place.id, message, data)


async def _panel(connection: AsyncConnection, freshness: Freshness) -> list[Condition]:
    problem, found = (await read_panel_state(connection)).problem, []
    if freshness.stale and (freshness.as_of or problem):  # A first read under way is no fault.
        message = f"The panel cannot be read, so nothing is being sold. {problem or ''}".strip()
        found.append(Condition("panel_stale", "panel", None, message))
    if await connection.scalar(select(panel_state.c.is_another_panel)):
        found.append(Condition("panel_changed", "panel", None, "The panel is a different one."))
    return found
