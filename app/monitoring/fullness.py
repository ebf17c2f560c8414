"""How much of a location is still for sale. Room on a node that does not sell is no room."""

from dataclasses import dataclass

from app.placement.sizes import RESOURCES, total_limits
from app.reservations.location_view import LocationView

MEASURES = (*RESOURCES, "ports")


@dataclass(frozen=True, slots=True)
class Fullness:
    limit: int
    available: int

    @property
    def percent(self) -> float:
        return 100 * (1 - self.available / self.limit) if self.limit else 100.0


def fullness(view: LocationView) -> dict[str, Fullness]:
    """For each measure that has a limit."""
    sellable = [node for node in view.fleet if node.sellable]
    limits = [*total_limits(n.limit for n in sellable), sum(n.ports.count for n in sellable)]
    left = [*total_limits(n.available for n in sellable), sum(n.ports.free_count for n in sellable)]
    return {
        measure: Fullness(limit, available)
        for measure, limit, available in zip(MEASURES, limits, left, strict=True)
        if limit is not None and available is not None
    }
