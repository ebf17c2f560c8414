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
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from app.placement.fleet import Fleet
from app.placement.node import Node
from app.placement.ports import PortPool, count_free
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


@dataclass(frozen=True, slots=True)
class ForSale:
    nodes: dict[int, NodeForSale]
    gauges: dict[str, Gauge]  # by measure; one that is unchecked on a selling node is absent
    bottlenecks: tuple[str, ...]  # what it is out of if it is sold out; else what is tightest

    @property
    def selling(self) -> list[NodeForSale]:
        return [each for each in self.nodes.values() if each.is_selling]

    @property
    def is_offered(self) -> bool:
        """Whether anything here is meant for sale. A location of private nodes is never full."""
        return any(Unsellable.PRIVATE not in each.node.reasons for each in self.nodes.values())

    @property
    def is_sold_out(self) -> bool:
        return self.is_offered and not self.selling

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


_KNOWN: WeakKeyDictionary[Fleet, ForSale] = WeakKeyDictionary()


def for_sale(fleet: Fleet) -> ForSale:
    """Work out what a fleet can sell. A fleet never changes, so that is done once for each."""
    if fleet not in _KNOWN:
        _KNOWN[fleet] = _for_sale(fleet)
    return _KNOWN[fleet]


def _for_sale(fleet: Fleet) -> ForSale:
    left = np.vstack([fleet.available, fleet.free_ports, fleet.free_slots]).T.tolist()
    nodes = list(map(_node_for_sale, fleet.nodes, left, fleet.sellable.tolist()))
    opened = [each for each in nodes if each.is_open]
    selling = [each for each in opened if each.is_selling]
    gauges = _gauges(opened)
    if selling:
        alone = gauges if len(selling) == len(opened) else _gauges(selling)
        bottlenecks = [min(alone, key=lambda name: alone[name].for_sale / alone[name].limit)]
    else:
        exhausted = {name for each in opened for name in each.out_of}
        bottlenecks = [name for name in MEASURES if name in exhausted] or [NO_OPEN_NODE]
    return ForSale({each.node.id: each for each in nodes}, gauges, tuple(bottlenecks))


def _node_for_sale(node: Node, figures: list[float], is_open: bool) -> NodeForSale:
    pairs = zip(MEASURES, figures, strict=True)
    left = {name: None if figure == math.inf else int(figure) for name, figure in pairs}
    return NodeForSale(node, left, tuple(name for name in left if left[name] == 0), is_open)


def _gauges(opened: Sequence[NodeForSale]) -> dict[str, Gauge]:
    found = {
        name: _port_gauge(opened) if name == "ports" else _gauge(opened, name) for name in MEASURES
    }
    return {name: gauge for name, gauge in found.items() if gauge}


def _gauge(opened: Sequence[NodeForSale], measure: str) -> Gauge | None:
    limit = used = on_offer = stranded = 0
    unchecked = [each for each in opened if each.left[measure] is None]
    if any(each.is_selling for each in unchecked) or (unchecked and len(unchecked) == len(opened)):
        return None
    if not opened and measure == "max_servers":
        return None
    for each in opened:
        if (left := each.left[measure]) is not None:
            node_limit, node_used = _limit_and_use(each.node, measure)
            limit, used = limit + node_limit, used + node_used
            on_offer += left if each.is_selling else 0
            stranded += 0 if each.is_selling else left
    return Gauge(limit, used, on_offer, stranded)


def _limit_and_use(node: Node, measure: str) -> tuple[int, int]:
    if measure == "max_servers":
        return node.policy.max_servers or 0, node.mirrored.server_count + node.hold_count
    return getattr(node.limit, measure), getattr(node.committed, measure)


def _port_gauge(opened: Sequence[NodeForSale]) -> Gauge:
    """Count ports apart from the rest, since nodes on one machine can list the same ones."""
    pools = {each.node.id: each.node.ports for each in opened}
    limit, free = count_sellable(pools), count_free(pools)
    selling = {each.node.id: each.node.ports for each in opened if each.is_selling}
    on_offer = free if len(selling) == len(pools) else count_free(selling)
    return Gauge(limit, limit - free, on_offer, free - on_offer)


def count_sellable(pools: Mapping[int, PortPool]) -> int:
    """Count the ports that are in use or could be sold. One that twins share counts once."""
    listed: dict[tuple[str, int], int] = {}
    for node_id, pool in pools.items():
        for address in pool.by_preference():
            key = address.ip, min([node_id, *(address.twins or ())])
            unsold = address.unassigned ^ (address.unassigned & address.terms.barred)
            listed[key] = listed.get(key, 0) | address.assigned | address.held | unsold
    return sum(ports.bit_count() for ports in listed.values())
