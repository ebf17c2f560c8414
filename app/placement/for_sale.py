"""What a location can still sell, and what stops it. Whatever reports on room reads it here.

A node is *open* unless it has a reason such as `drained`. It is *selling* if it is open and could
take the smallest server that has all three limits: it has some memory, CPU and disk, a free port,
and a place under `max_servers`. Room is *for sale* only on a selling node. What is left on an open
node that is not selling is *stranded*: 60 GiB beside no free port will not be sold.

The figures come from the same columns of the fleet as a sale's filter reads. They cannot foresee
what depends on the order, which is its rules, its egg and what a plug-in makes of it.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from app.placement.fleet import Figures, Fleet, Mask
from app.placement.node import Node
from app.placement.port_totals import count_free, count_sellable
from app.placement.request import label_set
from app.placement.sizes import RESOURCES, Limits, largest_limits, total_limits
from app.placement.unsellable import Unsellable

MEASURES = (*RESOURCES, "ports", "max_servers")  # what a node can run out of
NO_OPEN_NODE = "nodes"  # stands for a measure where the cause is that every node is closed


class NodeForSale(NamedTuple):
    node: Node
    left: dict[str, int | None]  # of each measure, for new servers; None where it is unchecked
    out_of: tuple[str, ...]  # the measures of which none is left
    is_open: bool

    @property
    def is_selling(self) -> bool:
        return self.is_open and not self.out_of

    @property
    def needs_labels(self) -> frozenset[str]:
        """The labels that an order must have to be put on it."""
        return label_set(self.node.only_for, self.node.mirrored.reserved_for)

    @property
    def stops(self) -> list[str]:
        """Why it is not selling: its reasons, and then what it has run out of."""
        return [*(reason.value for reason in self.node.reasons), *self.out_of]

    @property
    def room(self) -> Limits:
        """What is for sale on it."""
        return Limits(*(self.left[name] if self.is_selling else 0 for name in RESOURCES))


@dataclass(frozen=True, slots=True)
class Gauge:
    """One measure, added up over the open nodes."""

    limit: int
    used: int  # by servers and holds; it can pass the limit
    for_sale: int
    stranded: int


class ForSale:
    """The totals come from the fleet's columns, since alerts ask for them every few seconds."""

    def __init__(self, fleet: Fleet) -> None:
        self._nodes, self._is_open = fleet.nodes, fleet.sellable
        self._left = np.vstack([fleet.available, fleet.free_ports, fleet.free_slots])
        self._is_selling: Mask = self._is_open & self._left.all(axis=0)
        # By measure. One that is unchecked on a selling node is absent.
        self.gauges = self._gauges(fleet, self._is_open)
        # What it is out of if it is sold out; else what is tightest.
        self.bottlenecks = self._bottlenecks(fleet)

    @cached_property
    def nodes(self) -> dict[int, NodeForSale]:
        found = map(_node_for_sale, self._nodes, self._left.T.tolist(), self._is_open.tolist())
        return {each.node.id: each for each in found}

    @property
    def selling(self) -> list[NodeForSale]:
        return [each for each in self.nodes.values() if each.is_selling]

    @property
    def is_offered(self) -> bool:
        """Whether anything here is meant for sale. A location of private nodes is never full."""
        return any(Unsellable.PRIVATE not in node.reasons for node in self._nodes)

    @property
    def is_sold_out(self) -> bool:
        return self.is_offered and not self._is_selling.any()

    @property
    def room(self) -> Limits:
        return total_limits(each.room for each in self.selling)

    @property
    def free_ports(self) -> int:
        return self.gauges["ports"].for_sale

    @property
    def largest(self) -> Limits:
        """For each resource, the most that one order can get without asking for a label."""
        return largest_limits(each.room for each in self.selling if not each.needs_labels)

    @property
    def stops(self) -> Counter[str]:
        """How many nodes each cause keeps from selling. A closed node counts for its reasons."""
        return Counter(
            stop
            for each in self.nodes.values()
            for stop in (each.out_of if each.is_open else each.node.reasons)
        )

    def percent_full(self, measure: str) -> float:
        """Return how much of a measure's limit can no longer be sold, or 100 and more if none can.

        Stranded room counts against a bottleneck only. Otherwise a location that has no ports left
        would be called full of memory and of disk as well.
        """
        gauge = self.gauges.get(measure)
        is_bottleneck = measure in self.bottlenecks
        if gauge is None or not gauge.limit:
            return 100.0 if is_bottleneck else 0.0
        if left := gauge.for_sale + (0 if is_bottleneck else gauge.stranded):
            return 100 * (1 - left / gauge.limit)
        return max(100.0, 100 * gauge.used / gauge.limit)

    def fullness(self) -> dict[str, float]:
        """Return `percent_full` for each measure that has a limit or is a bottleneck."""
        measures = dict.fromkeys((*self.gauges, *self.bottlenecks)) if self.is_offered else ()
        return {measure: self.percent_full(measure) for measure in measures}

    def _bottlenecks(self, fleet: Fleet) -> tuple[str, ...]:
        if not self._is_selling.any():
            is_exhausted = (self._left[:, self._is_open] == 0).any(axis=1)
            return tuple(compress(MEASURES, is_exhausted)) or (NO_OPEN_NODE,)
        all_sell = np.array_equal(self._is_selling, self._is_open)
        gauges = self.gauges if all_sell else self._gauges(fleet, self._is_selling)
        return (min(gauges, key=lambda name: gauges[name].for_sale / gauges[name].limit),)

    def _gauges(self, fleet: Fleet, among: Mask) -> dict[str, Gauge]:
        """Add each measure up over some open nodes, which include all that are selling."""
        gauges = {}
        for measure, left in zip(MEASURES, self._left, strict=True):
            checked = among & np.isfinite(left)
            if measure == "ports":
                gauges[measure] = self._port_gauge(among)
            elif (self._is_selling & ~checked).any():
                continue
            elif checked.any() or (measure in RESOURCES and not among.any()):
                limit, used = _limit_and_use(fleet, measure, checked)
                on_offer, stranded = left[self._is_selling], left[checked & ~self._is_selling]
                gauges[measure] = Gauge(limit, used, _sum(on_offer), _sum(stranded))
        return gauges

    def _port_gauge(self, among: Mask) -> Gauge:
        """Count ports apart from the rest, since nodes on one machine can list the same ones."""
        pools = {node.id: node.ports for node in compress(self._nodes, among.tolist())}
        limit, free = count_sellable(pools), count_free(pools)
        on_offer = free
        if not np.array_equal(self._is_selling, among):
            selling = compress(self._nodes, self._is_selling.tolist())
            on_offer = count_free({node.id: node.ports for node in selling})
        return Gauge(limit, limit - free, on_offer, free - on_offer)


_KNOWN: WeakKeyDictionary[Fleet, ForSale] = WeakKeyDictionary()


def for_sale(fleet: Fleet) -> ForSale:
    """Work out what a fleet can sell. A fleet never changes, so that is done once for each."""
    if fleet not in _KNOWN:
        _KNOWN[fleet] = ForSale(fleet)
    return _KNOWN[fleet]


def _node_for_sale(node: Node, figures: list[float], is_open: bool) -> NodeForSale:
    pairs = zip(MEASURES, figures, strict=True)
    left = {name: None if figure == math.inf else int(figure) for name, figure in pairs}
    return NodeForSale(node, left, tuple(name for name in left if left[name] == 0), is_open)


def _limit_and_use(fleet: Fleet, measure: str, among: Mask) -> tuple[int, int]:
    if measure in RESOURCES:
        row = RESOURCES.index(measure)
        return _sum(fleet.scale[row, among]), _sum(fleet.committed[row, among])
    nodes = list(compress(fleet.nodes, among.tolist()))
    limit = sum(node.policy.max_servers or 0 for node in nodes)
    return limit, sum(node.mirrored.server_count + node.hold_count for node in nodes)


def _sum(figures: Figures) -> int:
    """Add them as integers, which stay exact however large the total is."""
    return sum(map(int, figures.tolist()))
