"""When each location will be full, if it goes on growing as it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from app.db.engine import Database
from app.monitoring.history import Sample, public_use, usage_history
from app.placement.for_sale import ForSale, for_sale
from app.placement.sizes import RESOURCES
from app.reservations.location_view import LocationView

LOOK_BACK = timedelta(days=30)
LEAST_SPAN = timedelta(days=3)
FEWEST_SAMPLES = 24
HORIZON_DAYS = 3650

DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Forecast:
    location_id: str
    resource: str
    days_to_full: float | None
    reason: Literal["too_little_history", "no_growth", "unchecked", "sold_out"] | None = None


async def forecast(database: Database, views: Sequence[LocationView]) -> list[Forecast]:
    found = []
    for view in views:
        found += await forecast_of(database, view.location.id, for_sale(view.fleet))
    return found


async def forecast_of(database: Database, location_id: str, stock: ForSale) -> list[Forecast]:
    samples = await usage_history(database, location_id, LOOK_BACK) if stock.selling else []
    return extrapolate(location_id, stock, samples)


def extrapolate(location_id: str, stock: ForSale, samples: Sequence[Sample]) -> list[Forecast]:
    """Return a forecast for each measure, or none for a location that is not meant for sale."""
    if not stock.is_offered:
        return []
    measures = dict.fromkeys((*RESOURCES, *stock.fullness()))
    return [_one(location_id, measure, stock, samples) for measure in measures]


def _one(location_id: str, measure: str, stock: ForSale, samples: Sequence[Sample]) -> Forecast:
    if stock.is_sold_out and measure in stock.bottlenecks:
        return Forecast(location_id, measure, 0)
    if measure not in stock.gauges:
        return Forecast(location_id, measure, None, "unchecked")
    if stock.is_sold_out:
        return Forecast(location_id, measure, None, "sold_out")
    if len(samples) < FEWEST_SAMPLES or samples[-1].at - samples[0].at < LEAST_SPAN:
        return Forecast(location_id, measure, None, "too_little_history")
    room, growth = stock.gauges[measure].for_sale, _daily_growth(samples, measure)
    if growth <= 0 or room / growth > HORIZON_DAYS:
        return Forecast(location_id, measure, None, "no_growth")
    return Forecast(location_id, measure, max(0.1, round(room / growth, 1)))  # 0 means sold out


def _daily_growth(samples: Sequence[Sample], measure: str) -> float:
    """Return the least-squares slope, or 0 if it is within twice its own standard error."""
    days = np.array([(sample.at - samples[0].at) / DAY for sample in samples])
    used = np.array(public_use(samples, measure), dtype=np.float64)
    days, used = days - days.mean(), used - used.mean()
    slope = days @ used / (days @ days)
    error = np.sqrt(((used - slope * days) ** 2).sum() / (len(days) - 2) / (days @ days))
    return float(slope) if slope > 2 * error else 0.0
