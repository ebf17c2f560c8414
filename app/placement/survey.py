"""Step 1, the filter. Availability, quotes, holds, carts and explain all start here."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from app.placement.fleet import Figures, Fleet, Mask
from app.placement.node import Node
from app.placement.rules import UNBOUND, Bounds
from app.placement.sizes import RESOURCES, Limits
from app.placement.strategy import Verdict, is_exclusion
from app.placement.want import Want
from app.values import MAX_AMOUNT

MOST_REMAINING = 100


class Survey:
    """How each node of a fleet stands towards one want. Nothing here is ever relaxed."""

    def __init__(
        self,
        fleet: Fleet,
        want: Want,
        bounds: Bounds = UNBOUND,
        *,
        avoid: int | None = None,
        only: Collection[int] | None = None,
    ) -> None:
        self.fleet, self.want, self.bounds = fleet, want, bounds
        self.considered = fleet.sellable.copy()
        if only is not None:
            self.considered &= fleet.among(only)
        if (column := fleet.column_of(avoid)) is not None:
            self.considered[column] = False

        asked = np.array(want.size, dtype=np.float64)[:, np.newaxis]
        self.charge: Figures = np.where(asked > 0, asked, fleet.unlimited_charge)
        self.turned_away: dict[str, Mask] = {
            **dict(zip(RESOURCES, self.charge > fleet.available, strict=True)),
            "max_servers": fleet.free_slots < 1,
            "ports": self._lacks_ports(),
        }
        if want.labels or fleet.exclusive.any():
            self.turned_away["labels"] = fleet.each(lambda node: node.suits(want.labels)) == 0
        if bounds is not UNBOUND:
            self.turned_away["rules"] = fleet.each(lambda node: bounds.permits(node.id)) == 0
        self.verdicts = {name: self._ask_filter(name) for name in fleet.strategy.filters}
        for name, verdicts in self.verdicts.items():
            self.turned_away[name] = np.array([is_exclusion(v) for v in verdicts], dtype=bool)

    @cached_property
    def eligible(self) -> Mask:
        return self._passing()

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
        amounts = map(self._most, RESOURCES, self.fleet.available)
        return Limits(*(None if np.isinf(amount) else int(amount) for amount in amounts))

    def remaining(self) -> int:
        """How many such wants could be held, one after another, up to `MOST_REMAINING`."""
        fleet, ports = self.fleet, self.want.ports
        unbounded = np.full_like(self.charge, np.inf)
        each = np.divide(fleet.available, self.charge, out=unbounded, where=self.charge > 0)
        by_node = np.minimum(np.floor(each.min(axis=0, initial=MOST_REMAINING)), fleet.free_slots)
        if ports.count:
            by_node = np.minimum(by_node, fleet.free_ports)
        by_node *= self.eligible
        if ports.takes_any and not self.verdicts:
            return min(int(by_node.sum()), MOST_REMAINING)
        count = 0
        for column in np.flatnonzero(by_node):
            most = min(int(by_node[column]), MOST_REMAINING - count)
            count += self._fill(fleet.nodes[column], most)
            if count == MOST_REMAINING:
                break
        return count

    def _fill(self, node: Node, most: int) -> int:
        """Arithmetic cannot foresee particular ports or a plug-in, so try hold after hold."""
        for count in range(most):
            ports = node.ports.pick(self.want.ports)
            if ports is None or self.fleet.strategy.excludes(node, self.want):
                return count
            node = node.holding(node.claim(self.want, ports))
        return most

    def _most(self, resource: str, available: Figures) -> float:
        passing = self._passing(but_for={resource, *self.verdicts})
        if not self.verdicts:
            return float(available.max(where=passing, initial=0))
        most = 0.0
        for column in np.argsort(-available):
            if passing[column] and available[column] > most:
                node = self.fleet.nodes[column]
                most = self._most_allowed(node, resource, int(most), available[column])
        return most

    def _most_allowed(self, node: Node, resource: str, to_beat: int, available: float) -> float:
        """A plug-in's answer may depend on the amount, so look for where it begins to refuse."""

        def refuses(amount: int) -> bool:
            size = self.want.size._replace(**{resource: amount})
            return self.fleet.strategy.excludes(node, replace(self.want, size=size))

        ceiling = int(min(available, MAX_AMOUNT))
        if not refuses(ceiling):
            return available
        if refuses(to_beat + 1):
            return to_beat
        return to_beat + bisect_left(range(to_beat + 1, ceiling), True, key=refuses)

    def _passing(self, *, but_for: Collection[str] = ()) -> Mask:
        passing = self.considered.copy()
        for reason, mask in self.turned_away.items():
            if reason not in but_for:
                passing &= ~mask
        return passing

    def _lacks_ports(self) -> Mask:
        request = self.want.ports
        lacking = self.fleet.free_ports < request.count
        if not request.takes_any:
            for column in np.flatnonzero(self.considered & ~lacking):
                lacking[column] = self.fleet.nodes[column].ports.pick(request) is None
        return lacking

    def _ask_filter(self, name: str) -> list[Verdict]:
        verdict = self.fleet.strategy.verdict
        nodes = zip(self.fleet, self.considered, strict=True)
        return [verdict(name, node, self.want) if asked else None for node, asked in nodes]
