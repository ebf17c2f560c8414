"""Stacked bars: how one resource of one node, or of many, is divided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from app.placement.for_sale import NodeForSale
from app.placement.policy import AlertPolicy
from app.placement.sizes import RESOURCES, total, total_limits


@dataclass(frozen=True, slots=True)
class Segment:
    kind: str
    start: float  # percent of the bar
    width: float


@dataclass(frozen=True, slots=True)
class Bar:
    resource: str
    servers: int
    holds: int
    host: int
    limit: int | None
    for_sale: int | None
    level: str = "fine"

    @property
    def used(self) -> int:
        return self.servers + self.holds

    @property
    def percent(self) -> float | None:
        if self.limit is None:
            return None
        return 100 * self.used / self.limit if self.limit else 100.0

    @property
    def unsellable(self) -> int:
        """What is unused, and still not for sale."""
        return max(0, (self.limit or 0) - self.used - (self.for_sale or 0))

    @property
    def segments(self) -> list[Segment]:
        """Return its parts from left to right. What is for sale is the gap that they leave."""
        if self.limit is None:
            return []
        parts = {
            "servers": self.servers,
            "holds": self.holds,
            "free": self.for_sale or 0,
            "unsellable": self.unsellable,
            "host": self.host,
        }
        whole, start, found = sum(parts.values()), 0, []
        for kind, width in parts.items():
            if width and kind != "free":
                found.append(
                    Segment(kind, round(100 * start / whole, 2), round(100 * width / whole, 2))
                )
            start += width
        return found


def bars_of(
    offers: Sequence[NodeForSale],
    thresholds: AlertPolicy,
    fullness: Mapping[str, float] | None = None,
) -> list[Bar]:
    """Return a bar for each resource, coloured by `fullness` if it is given, and else by use."""
    nodes = [offer.node for offer in offers]
    columns = zip(
        RESOURCES,
        total(node.allocated for node in nodes),
        total(node.reserved for node in nodes),
        total(node.host_reserve for node in nodes),
        total_limits(node.limit for node in nodes),
        total_limits(offer.room for offer in offers),
        strict=True,
    )
    bars = [Bar(*column) for column in columns]
    if fullness is None:
        fullness = {bar.resource: bar.percent or 0 for bar in bars}
    return [replace(bar, level=_level(fullness.get(bar.resource, 0), thresholds)) for bar in bars]


def _level(percent: float, thresholds: AlertPolicy) -> str:
    if percent >= thresholds.critical_percent:
        return "critical"
    return "warning" if percent >= thresholds.warning_percent else "fine"
