"""A location's nodes, laid out in columns so that one pass of NumPy can scan them all."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from app.placement.node import Node
from app.placement.sizes import NOTHING

Figures = NDArray[np.int64]
Mask = NDArray[np.bool_]

UNCHECKED = 2**62  # stands in for an available amount that has no limit
NO_SIZE = -1


def _figures(node: Node) -> list[int]:
    # An unchecked resource is scored against the node's size, and may go below zero.
    scales, rooms = [], []
    for limit, size, used in zip(node.limit, node.size, node.committed, strict=True):
        if limit is not None:
            scales.append(limit)
            rooms.append(max(0, limit - used))
        else:
            scales.append(NO_SIZE if size is None else size)
            rooms.append((size or 0) - used)
    return [
        *(UNCHECKED if left is None else left for left in node.available),
        *scales,
        *rooms,
        *node.policy.charge(NOTHING),
        node.committed.memory,
        node.ports.free_count,
        node.sellable,
    ]


class Fleet:
    """Immutable. Nodes are in id order; a three-row figure is memory, cpu and disk."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.id)
        self._columns = {node.id: column for column, node in enumerate(self.nodes)}
        rows = np.array([_figures(node) for node in self.nodes], dtype=np.int64)
        self._table: Figures = np.ascontiguousarray(rows.reshape(-1, 15).T)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def get(self, node_id: int) -> Node | None:
        column = self._columns.get(node_id)
        return None if column is None else self.nodes[column]

    def column_of(self, node_id: int | None) -> int | None:
        return None if node_id is None else self._columns.get(node_id)

    def replacing(self, *nodes: Node) -> "Fleet":
        """This fleet with newer states of some of its nodes."""
        fleet = copy.copy(self)
        fleet.nodes, fleet._table = self.nodes.copy(), self._table.copy()
        for node in nodes:
            column = self._columns[node.id]
            fleet.nodes[column], fleet._table[:, column] = node, _figures(node)
        return fleet

    @property
    def available(self) -> Figures:
        return self._table[0:3]

    @property
    def scale(self) -> Figures:
        """What a share of the node is measured against."""
        return self._table[3:6]

    @property
    def room(self) -> Figures:
        """What is left of `scale`."""
        return self._table[6:9]

    @property
    def unlimited_charge(self) -> Figures:
        return self._table[9:12]

    @property
    def committed_memory(self) -> Figures:
        return self._table[12, :]

    @property
    def free_ports(self) -> Figures:
        return self._table[13, :]

    @property
    def sellable(self) -> Mask:
        return self._table[14, :] > 0
