"""A location's nodes, laid out in columns so that one pass of NumPy can scan them all."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from app.placement.node import PIN_PREFIX, Node, Usage
from app.placement.ports import Allocation, PortRequest
from app.placement.sizes import NOTHING
from app.placement.strategy import Strategy

# Floats hold every amount exactly, and give "unchecked" a natural value: infinity.
Figures = NDArray[np.float64]
Mask = NDArray[np.bool_]
Columns = NDArray[np.intp]

NO_SIZE = -1


class Fleet:
    """Immutable. Nodes are in id order; a three-row figure is memory, cpu and disk."""

    def __init__(self, nodes: Iterable[Node] = (), strategy: Strategy | None = None) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.id)
        self.strategy = strategy or Strategy()
        self._columns = {node.id: column for column, node in enumerate(self.nodes)}
        # For each node, here or elsewhere, the nodes here that share an address with it.
        self.twins: dict[int, list[int]] = {}
        for node in self.nodes:
            for twin_id in node.ports.twin_ids:
                self.twins.setdefault(twin_id, []).append(node.id)
        self._set_stock(_table(map(_stock, self.nodes), STOCK_ROWS))
        self._set_traits(_table((_traits(node, self.strategy) for node in self.nodes), TRAIT_ROWS))

    def _set_stock(self, table: Figures) -> None:
        self._stock = table
        self.available: Figures = table[0:3]
        self.room: Figures = table[3:6]  # what is left of `scale`
        self.committed: Figures = table[6:9]
        self.free_ports: Figures = table[9]
        self.free_slots: Figures = table[10]

    def _set_traits(self, table: Figures) -> None:
        self._traits = table
        self._label_groups = cache(partial(_group_by_labels, self.nodes))
        self.scale: Figures = table[0:3]  # what a share of the node is measured against
        self.share_of_one: Figures = (self.scale > 0) / np.maximum(self.scale, 1)
        self.sizeless: Figures = (self.scale == NO_SIZE) * 1.0  # and so always wholly free
        self.unlimited_charge: Figures = table[3:6]
        rows: Iterator[Figures] = iter(table[6:])
        self.sellable: Mask = next(rows) > 0
        self.has_exclusive_nodes = bool(next(rows).any())  # with `only_for`, or node tags
        self.demoted: Mask = next(rows) > 0  # overloaded, or with its circuit open
        self.priority = next(rows)
        self.weight = next(rows)
        self.cost = next(rows)  # NaN if it has none
        self.mean_load = next(rows)  # NaN without a report
        self.failures = next(rows)
        self.has_overlapping_addresses = bool(next(rows).any())  # such as a wildcard and an IP

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def memory_limit(self) -> float:
        """Of all the nodes together. It is infinite if one is unchecked."""
        return math.inf if np.isinf(self.available[0]).any() else float(self.scale[0].sum())

    def get(self, node_id: int) -> Node | None:
        column = self._columns.get(node_id)
        return None if column is None else self.nodes[column]

    def is_failing(self, node_id: int) -> bool:
        """Whether the node has failed so many creates that its circuit is open."""
        node = self.get(node_id)
        return node is not None and _circuit_is_open(node, self.strategy)

    def column_of(self, node_id: int | None) -> int | None:
        return None if node_id is None else self._columns.get(node_id)

    def each(self, figure: Callable[[Node], float]) -> Figures:
        """A figure that depends on the request, and so has no row of its own."""
        return np.fromiter(map(figure, self.nodes), np.float64, len(self.nodes))

    def suiting(self, labels: frozenset[str]) -> Mask:
        """The nodes that suit these labels. Of those that are labelled alike, one is asked."""
        if any(label.startswith(PIN_PREFIX) for label in labels):
            return self.each(lambda node: node.suits(labels)) > 0
        examples, group_of = self._label_groups()
        return np.array([node.suits(labels) for node in examples], bool)[group_of]

    def among(self, node_ids: Collection[int]) -> Mask:
        return self.each(lambda node: node.id in node_ids) > 0

    def holding(self, node_id: int, usage: Usage) -> "Fleet":
        """This fleet with a claim on a node, which may be the twin of some in another location."""
        return self.replacing(*self.counting(node_id, usage, +1, self.get))

    def releasing(self, node_id: int, usage: Usage) -> "Fleet":
        """This fleet as it is to the owner of a claim, whose room and ports are free to it."""
        changed = self.counting(node_id, usage, -1, self.get)
        for index, node in enumerate(changed):
            if node.id == node_id and any(map(node.ports.is_barred, usage.allocations)):
                changed[index] = node._replace(ports=node.ports.admitting(usage.allocations))
        return self.replacing(*changed)

    def with_ports_held(
        self, node_id: int, request: PortRequest, ports: tuple[Allocation, ...]
    ) -> "Fleet":
        """This fleet as it is to the twins of a node on which these ports are about to be held."""
        if node_id not in self.twins:
            return self
        return self.holding(node_id, Usage(NOTHING, ports, request.dedicated_ip_of(ports), 0))

    def counting(
        self, node_id: int, usage: Usage, step: int, state_of: Callable[[int], Node | None]
    ) -> list[Node]:
        """The nodes that change as a claim is made (`step` 1) or let go (-1), as they become."""
        changed = []
        if node := state_of(node_id):
            changed.append(node.holding(usage) if step > 0 else node.releasing(usage))
        for twin_id in self.twins.get(node_id, ()):
            if twin := state_of(twin_id):
                ports = twin.ports.held_on(node_id, usage.allocations, usage.dedicated_ip, step)
                changed.append(twin._replace(ports=ports))
        return changed

    def replacing(self, *nodes: Node) -> "Fleet":
        """This fleet with newer states of some of its nodes."""
        fleet = object.__new__(Fleet)
        vars(fleet).update(vars(self))
        fleet.nodes = self.nodes.copy()
        fleet._set_stock(self._stock.copy())
        changed = []
        for node in nodes:
            column = self._columns[node.id]
            fleet.nodes[column], fleet._stock[:, column] = node, _stock(node)
            if not node.differs_only_in_holds(self.nodes[column]):
                changed.append(node)
        if changed:
            traits = self._traits.copy()
            for node in changed:
                traits[:, self._columns[node.id]] = _traits(node, self.strategy)
            fleet._set_traits(traits)
        return fleet


def _group_by_labels(nodes: list[Node]) -> tuple[list[Node], Columns]:
    """One node for each way of being labelled, and for every node, which of those it is like."""
    examples = {(node.labels, node.only_for): node for node in nodes}
    numbers = {key: number for number, key in enumerate(examples)}
    group_of = np.array([numbers[node.labels, node.only_for] for node in nodes], np.intp)
    return list(examples.values()), group_of


def _table(columns: Iterable[list[float]], rows: int) -> Figures:
    return np.array(list(columns), dtype=np.float64).reshape(-1, rows).T.copy()


STOCK_ROWS = 11


def _stock(node: Node) -> list[float]:
    """The figures that a hold changes, in the order of `Fleet._set_stock`."""
    committed, available, room = node.committed, [], []
    for limit, size, used, kept in zip(node.limit, node.size, committed, node.kept, strict=True):
        available.append(math.inf if limit is None else max(0, limit - used - kept))
        # An unchecked resource is scored against the node's size, and may go below zero.
        room.append((size or 0) - used if limit is None else available[-1])
    return [*available, *room, *committed, node.ports.free_count, node.free_slots]


def _circuit_is_open(node: Node, strategy: Strategy) -> bool:
    return 0 < strategy.policy.circuit.failures <= node.health.failure_count


TRAIT_ROWS = 15


def _traits(node: Node, strategy: Strategy) -> list[float]:
    """The other figures, in the order of `Fleet._set_traits`."""
    policy, health = node.policy, node.health
    mean_load = health.mean_load(strategy.policy.load_weights) if health.load else None
    return [
        *(
            next(scale for scale in (limit, size, NO_SIZE) if scale is not None)
            for limit, size in zip(node.limit, node.size, strict=True)
        ),
        *policy.charge(NOTHING),
        node.sellable,
        bool(node.only_for) or node.mirrored.has_node_tags,
        bool(health.over(policy.max_load)) or _circuit_is_open(node, strategy),
        policy.priority,
        policy.weight,
        math.nan if policy.cost is None else policy.cost,
        math.nan if mean_load is None else mean_load,
        health.failure_count,
        any(address.terms.overlaps for address in node.ports.addresses),
    ]
