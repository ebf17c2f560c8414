"""A location's nodes, laid out in columns so that one pass of NumPy can scan them all."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from app.placement.node import Node
from app.placement.sizes import NOTHING
from app.placement.strategy import Strategy

# Floats hold every amount exactly, and give "unchecked" a natural value: infinity.
Figures = NDArray[np.float64]
Mask = NDArray[np.bool_]
Columns = NDArray[np.intp]

NO_SIZE = -1
ROWS = 23  # what `_figures` lists, in the order in which `Fleet._name_rows` names them


def _figures(node: Node, strategy: Strategy) -> list[float]:
    available = node.available
    # An unchecked resource is scored against the node's size, and may go below zero.
    scales, rooms = [], []
    for limit, left, size, used in zip(
        node.limit, available, node.size, node.committed, strict=True
    ):
        scales.append(next(scale for scale in (limit, size, NO_SIZE) if scale is not None))
        rooms.append((size or 0) - used if left is None else left)
    policy, health = node.policy, node.health
    mean_load = health.mean_load(strategy.policy.load_weights) if health.load else None
    return [
        *(math.inf if left is None else left for left in available),
        *scales,
        *rooms,
        *policy.charge(NOTHING),
        node.committed.memory,
        node.ports.free_count,
        node.free_slots,
        node.sellable,
        bool(node.only_for),
        policy.priority,
        policy.weight,
        math.nan if policy.cost is None else policy.cost,
        math.nan if mean_load is None else mean_load,
        bool(health.over(policy.max_load)),
        len(health.failures),
    ]


class Fleet:
    """Immutable. Nodes are in id order; a three-row figure is memory, cpu and disk."""

    def __init__(self, nodes: Iterable[Node] = (), strategy: Strategy | None = None) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.id)
        self.strategy = strategy or Strategy()
        self._columns = {node.id: column for column, node in enumerate(self.nodes)}
        self._table: Figures = np.empty((ROWS, len(self.nodes)))
        for column, node in enumerate(self.nodes):
            self._table[:, column] = _figures(node, self.strategy)
        self._name_rows()

    def _name_rows(self) -> None:
        self.available: Figures = self._table[0:3]
        self.scale: Figures = self._table[3:6]  # what a share of the node is measured against
        self.room: Figures = self._table[6:9]  # what is left of `scale`
        self.unlimited_charge: Figures = self._table[9:12]
        rows: Iterator[Figures] = iter(self._table[12:])
        self.committed_memory = next(rows)
        self.free_ports = next(rows)
        self.free_slots = next(rows)
        self.sellable: Mask = next(rows) > 0
        self.exclusive: Mask = next(rows) > 0  # has `only_for`
        self.priority = next(rows)
        self.weight = next(rows)
        self.cost = next(rows)  # NaN if it has none
        self.mean_load = next(rows)  # NaN without a report
        self.overloaded: Mask = next(rows) > 0
        self.failures = next(rows)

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

    def column_of(self, node_id: int | None) -> int | None:
        return None if node_id is None else self._columns.get(node_id)

    def each(self, figure: Callable[[Node], float]) -> Figures:
        """A figure that depends on the request, and so has no row of its own."""
        return np.fromiter(map(figure, self.nodes), np.float64, len(self.nodes))

    def among(self, node_ids: Collection[int]) -> Mask:
        return self.each(lambda node: node.id in node_ids) > 0

    def replacing(self, *nodes: Node) -> "Fleet":
        """This fleet with newer states of some of its nodes."""
        fleet = copy.copy(self)
        fleet.nodes, fleet._table = self.nodes.copy(), self._table.copy()
        for node in nodes:
            column = self._columns[node.id]
            fleet.nodes[column], fleet._table[:, column] = node, _figures(node, self.strategy)
        fleet._name_rows()
        return fleet
