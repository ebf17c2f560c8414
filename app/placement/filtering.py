"""Step 1, the filter. Availability, quotes, holds, carts and explain all start here."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from itertools import compress
from operator import or_

import numpy as np

from app.placement.fleet import Figures, Fleet, Mask
from app.placement.node import Node, Usage
from app.placement.port_counting import counter_for
from app.placement.request import PlacementRequest
from app.placement.rules import UNCONSTRAINED, Constraints
from app.placement.sizes import RESOURCES, Limits
from app.placement.strategy import Verdict, is_exclusion
from app.placement.unsellable import Unsellable
from app.values import MAX_AMOUNT

MOST_REMAINING = 100
_EXHAUSTIBLE = (*RESOURCES, "max_servers", "ports")


class FilterResult:
    """Which nodes of a fleet can take one request, and what stops each of the others."""

    def __init__(
        self,
        fleet: Fleet,
        request: PlacementRequest,
        constraints: Constraints = UNCONSTRAINED,
        *,
        avoid: Collection[int] = (),
        only: Collection[int] | None = None,
        check_cpu: bool = True,
        private: bool = False,
    ) -> None:
        self.fleet, self.request, self.constraints = fleet, request, constraints
        self.considered = fleet.sellable
        if private:  # A caller who names a node may use one that is not on sale to the public.
            self.considered = fleet.each(lambda node: {*node.reasons} <= {Unsellable.PRIVATE}) > 0
        if only is not None:
            self.considered = self.considered & fleet.among(only)
        if avoid:
            self.considered = self.considered & ~fleet.among(avoid)

        self.charge: Figures = np.array(request.size, dtype=np.float64)[:, np.newaxis]
        if 0 in request.size:
            self.charge = np.where(self.charge > 0, self.charge, fleet.unlimited_charge)
        self._short: Mask = self.charge > fleet.available
        if not check_cpu:
            self._short[RESOURCES.index("cpu")] = False
        self._port_counter = None if request.ports.takes_any else counter_for(request.ports)
        obstacles = {"max_servers": fleet.free_slots < 1, "ports": self._lacks_ports()}
        if request.labels or fleet.has_exclusive_nodes:
            obstacles["labels"] = ~fleet.suiting(request.labels)
        if (
            fleet.has_exclusive_nodes and not private
        ):  # Naming a node skips its tags, as in the panel.
            obstacles["labels"] |= fleet.each(lambda node: node.tags_allow(request)) == 0
        if constraints is not UNCONSTRAINED:
            obstacles["rules"] = fleet.each(lambda node: constraints.permits(node.id)) == 0
        # The nodes where nothing is in the way that depends on the amounts.
        self.unobstructed: Mask = self.considered & ~reduce(or_, obstacles.values())

        memory, cpu, disk = self._short[0], self._short[1], self._short[2]
        self.turned_away = {"memory": memory, "cpu": cpu, "disk": disk, **obstacles}
        self.eligible: Mask = self.unobstructed & ~(memory | cpu | disk)
        self.verdicts = {name: self._ask_filter(name) for name in fleet.strategy.filters}
        for name, verdicts in self.verdicts.items():
            self.turned_away[name] = np.array([is_exclusion(v) for v in verdicts], dtype=bool)
            self.eligible &= ~self.turned_away[name]
        self.eligible_count = int(np.count_nonzero(self.eligible))
        self.fits = self.eligible_count > 0

    def reason_counts(self) -> dict[str, int]:
        """How many sellable nodes each reason turned away."""
        if self.eligible_count == len(self.fleet):
            return {}
        counts = {
            reason: int(np.count_nonzero(mask & self.considered))
            for reason, mask in self.turned_away.items()
        }
        return {reason: count for reason, count in counts.items() if count}

    def lacking_only_ports(self) -> list[int]:
        """The ids of the nodes that would take the request if they had its ports."""
        others = (mask for reason, mask in self.turned_away.items() if reason != "ports")
        only = self.considered & self.turned_away["ports"] & ~reduce(or_, others)
        return [node.id for node in compress(self.fleet.nodes, only)]

    def largest(self) -> Limits:
        """For each resource, the most that one node could grant with the rest of the request."""
        memory, cpu, disk = self._short
        has_the_rest = self.unobstructed & ~np.array([cpu | disk, memory | disk, memory | cpu])
        on_offer = np.where(has_the_rest, self.fleet.available, 0)
        if self.verdicts:
            amounts = list(map(self._most_past_plugins, RESOURCES, on_offer))
        else:
            amounts = on_offer.max(axis=1, initial=0).tolist()
        return Limits(*(None if amount == math.inf else int(amount) for amount in amounts))

    def remaining(self) -> int:
        """How many such requests could be held in a row, up to `MOST_REMAINING`."""
        fleet, counter = self.fleet, self._port_counter
        is_foreseeable = not (self.verdicts or fleet.twins or fleet.has_overlapping_addresses)
        if is_foreseeable and self.eligible_count >= MOST_REMAINING:
            return MOST_REMAINING
        by_node = self._times_allowed().min(axis=0, initial=MOST_REMAINING) * self.eligible
        if is_foreseeable and (counter is None or counter.is_exact):
            return min(int(by_node.sum()), MOST_REMAINING)
        count = 0
        for column in np.flatnonzero(by_node):
            most = min(int(by_node[column]), MOST_REMAINING - count)
            node = fleet.nodes[column]
            if self._surely_takes(node, most):
                count += most
            else:
                for usage in self._fill(node, most):
                    count += 1
                    if node.id in fleet.twins:
                        fleet = fleet.holding(node.id, usage)
            if count == MOST_REMAINING:
                break
        return count

    def _surely_takes(self, node: Node, times: int) -> bool:
        """Whether an eligible node can be seen to take so many, without trying them."""
        fleet, counter = self.fleet, self._port_counter
        if self.verdicts or fleet.has_overlapping_addresses or node.ports.twin_ids:
            return False
        return counter is None or counter.is_exact or counter.is_ample(node.ports, times)

    def runs_out(self) -> list[str]:
        """What holding such requests would use up first, on each node that can take one."""
        times = self._times_allowed()[:, self.eligible]
        is_first = (times == times.min(axis=0)) & np.isfinite(times)
        return list(compress(_EXHAUSTIBLE, is_first.any(axis=1)))

    def _times_allowed(self) -> Figures:
        """How many such requests each node has room for, with a row for each of `_EXHAUSTIBLE`."""
        times = np.full((len(_EXHAUSTIBLE), len(self.fleet)), np.inf)
        np.divide(self.fleet.available, self.charge, out=times[:3], where=self.charge > 0)
        times[3] = self.fleet.free_slots
        if self.request.ports.count:
            times[4] = self._times_ports_allow
        np.floor(times, out=times)
        return times

    def _fill(self, node: Node, most: int) -> Iterator[Usage]:
        """Try hold after hold, where arithmetic cannot foresee the ports or a plug-in."""
        for _ in range(most):
            ports = node.ports.pick(self.request.ports)
            if ports is None or self.fleet.strategy.excludes(node, self.request):
                return
            yield (usage := node.usage(self.request, ports))
            node = node.holding(usage)

    def _most_past_plugins(self, resource: str, on_offer: Figures) -> float:
        most = 0.0
        for column in np.argsort(-on_offer):
            if on_offer[column] > most:
                node = self.fleet.nodes[column]
                most = self._most_allowed(node, resource, int(most), on_offer[column])
        return most

    def _most_allowed(self, node: Node, resource: str, to_beat: int, available: float) -> float:
        """A plug-in's answer may depend on the amount, so look for where it begins to refuse."""

        def refuses(amount: int) -> bool:
            size = self.request.size._replace(**{resource: amount})
            return self.fleet.strategy.excludes(node, replace(self.request, size=size))

        ceiling = int(min(available, MAX_AMOUNT))
        if not refuses(ceiling):
            return available
        if refuses(to_beat + 1):
            return to_beat
        return to_beat + bisect_left(range(to_beat + 1, ceiling), True, key=refuses)

    def _lacks_ports(self) -> Mask:
        request, free = self.request.ports, self.fleet.free_ports
        self._times_ports_allow = free
        lacking = free < request.count
        if counter := self._port_counter:
            self._times_ports_allow = times = np.zeros_like(free)
            for column in np.flatnonzero(self.considered & ~lacking).tolist():
                times[column] = counter.most(self.fleet.nodes[column].ports)
            lacking |= self.considered & (times == 0)
        return lacking

    def _ask_filter(self, name: str) -> list[Verdict]:
        verdict = self.fleet.strategy.verdict
        nodes = zip(self.fleet, self.considered, strict=True)
        return [verdict(name, node, self.request) if asked else None for node, asked in nodes]
