"""The filter. Availability, quotes, holds and carts all start here, so they cannot disagree."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from app.placement.fleet import UNCHECKED, Figures, Fleet, Mask
from app.placement.ports import PortRequest
from app.placement.sizes import RESOURCES, Limits, Size

MOST_REMAINING = 100


@dataclass(frozen=True, slots=True)
class Want:
    """One server to be. An amount of 0 means unlimited, and is charged as the policy says."""

    size: Size
    ports: PortRequest = field(default_factory=PortRequest)


class Survey:
    """How each node of a fleet stands towards one want."""

    def __init__(self, fleet: Fleet, want: Want, *, avoid: int | None = None) -> None:
        self.fleet, self.want = fleet, want
        self.considered = fleet.sellable
        if (column := fleet.column_of(avoid)) is not None:
            self.considered[column] = False

        asked = np.array(want.size, dtype=np.int64)[:, np.newaxis]
        self.charge: Figures = np.where(asked > 0, asked, fleet.unlimited_charge)
        self.turned_away: dict[str, Mask] = {
            **dict(zip(RESOURCES, self.charge > fleet.available, strict=True)),
            "ports": self._lacks_ports(),
        }

    @cached_property
    def eligible(self) -> Mask:
        return self._passing(but_for=None)

    @property
    def fits(self) -> bool:
        return bool(self.eligible.any())

    def reason_counts(self) -> dict[str, int]:
        """How many sellable nodes each reason turned away."""
        counts = {
            reason: int(np.count_nonzero(mask & self.considered))
            for reason, mask in self.turned_away.items()
        }
        return {reason: count for reason, count in counts.items() if count}

    def largest(self) -> Limits:
        """For each resource, the most that one node could grant with the rest of the want."""
        amounts = (
            int(available.max(where=self._passing(but_for=resource), initial=0))
            for resource, available in zip(RESOURCES, self.fleet.available, strict=True)
        )
        return Limits(*(None if amount == UNCHECKED else amount for amount in amounts))

    def remaining(self) -> int:
        """How many such wants could be held, one after another, up to `MOST_REMAINING`."""
        each = np.where(self.charge > 0, self.fleet.available, UNCHECKED) // self.charge.clip(min=1)
        by_size = each.min(axis=0, initial=MOST_REMAINING) * self.eligible
        ports = self.want.ports
        if ports.takes_any:
            by_node = np.minimum(by_size, self.fleet.free_ports) if ports.count else by_size
            return min(int(by_node.sum()), MOST_REMAINING)
        count = 0
        for column in np.flatnonzero(by_size):
            most = min(int(by_size[column]), MOST_REMAINING - count)
            count += self.fleet.nodes[column].ports.how_many(ports, most)
            if count == MOST_REMAINING:
                break
        return count

    def _passing(self, *, but_for: str | None) -> Mask:
        passing = self.considered.copy()
        for reason, mask in self.turned_away.items():
            if reason != but_for:
                passing &= ~mask
        return passing

    def _lacks_ports(self) -> Mask:
        request = self.want.ports
        lacking = self.fleet.free_ports < request.count
        if not request.takes_any:
            for column in np.flatnonzero(self.considered & ~lacking):
                lacking[column] = self.fleet.nodes[column].ports.pick(request) is None
        return lacking
