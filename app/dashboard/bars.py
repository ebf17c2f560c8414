"""Stacked bars: how one resource of one node, or of many, is divided."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.placement.node import Node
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
    thresholds: AlertPolicy

    @property
    def used(self) -> int:
        return self.servers + self.holds

    @property
    def percent(self) -> float | None:
        if self.limit is None:
            return None
        return 100 * self.used / self.limit if self.limit else 100.0

    @property
    def level(self) -> str:
        if self.percent is None or self.percent < self.thresholds.warning_percent:
            return "fine"
        return "warning" if self.percent < self.thresholds.critical_percent else "critical"

    @property
    def segments(self) -> list[Segment]:
        """Servers and holds from the left, the host's reserve at the right, free room between."""
        if self.limit is None or not (whole := max(self.limit, self.used) + self.host):
            return []
        parts = (
            ("servers", 0, self.servers),
            ("holds", self.servers, self.holds),
            ("host", whole - self.host, self.host),
        )
        return [
            Segment(kind, round(100 * start / whole, 2), round(100 * width / whole, 2))
            for kind, start, width in parts
            if width
        ]


def bars_of(nodes: Sequence[Node], thresholds: AlertPolicy) -> list[Bar]:
    columns = zip(
        RESOURCES,
        total(node.allocated for node in nodes),
        total(node.reserved for node in nodes),
        total(node.host_reserve for node in nodes),
        total_limits(node.limit for node in nodes),
        strict=True,
    )
    return [Bar(*column, thresholds) for column in columns]
