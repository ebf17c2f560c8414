"""When each location will be full, if it goes on growing as it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from app.db.engine import Database
from app.monitoring.fullness import MEASURES, fullness
from app.monitoring.history import Sample, usage_history
from app.placement.sizes import total_limits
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
    reason: Literal["too_little_history", "no_growth", "unchecked"] | None = None


async def forecast(database: Database, views: Sequence[LocationView]) -> list[Forecast]:
    found = []
    for view in views:
        samples = await usage_history(database, view.location.id, LOOK_BACK)
        room = _room(view)
        found += [_one(view.location.id, each, samples, room.get(each)) for each in MEASURES]
    return found


def _room(view: LocationView) -> dict[str, int | None]:
    """Memory on a node that is out of ports, or of `max_servers`, will not be sold."""
    nodes = [n for n in view.fleet if n.sellable and n.ports.free_count and n.free_slots]
    amounts = total_limits(node.available for node in nodes)._asdict()
    room = amounts | {"ports": sum(node.ports.free_count for node in nodes)}
    return {measure: room[measure] for measure in fullness(view)}


def _one(location_id: str, resource: str, samples: Sequence[Sample], room: int | None) -> Forecast:
    if room is None:
        return Forecast(location_id, resource, None, "unchecked")
    if len(samples) < FEWEST_SAMPLES or samples[-1].at - samples[0].at < LEAST_SPAN:
        return Forecast(location_id, resource, None, "too_little_history")
    growth = _daily_growth(samples, resource)
    if growth <= 0 or room / growth > HORIZON_DAYS:
        return Forecast(location_id, resource, None, "no_growth")
    return Forecast(location_id, resource, round(room / growth, 1))


def _daily_growth(samples: Sequence[Sample], resource: str) -> float:
    """The least-squares slope, or 0 if it is within twice its own standard error."""
    days = np.array([(sample.at - samples[0].at) / DAY for sample in samples])
    used = np.array([sample.used(resource) for sample in samples], dtype=np.float64)
    days, used = days - days.mean(), used - used.mean()
    slope = days @ used / (days @ days)
    error = np.sqrt(((used - slope * days) ** 2).sum() / (len(days) - 2) / (days @ days))
    return float(slope) if slope > 2 * error else 0.0
