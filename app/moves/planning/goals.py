"""What a plan is for. A goal says which servers must move, and what room must result, and where."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from app.moves.planning.layout import Layout, Mover
from app.placement.node import Node
from app.placement.sizes import Size


class Goal(ABC):
    def forces(self, mover: Mover) -> bool:
        """Whether this has to leave its node."""
        return False

    @abstractmethod
    def is_met(self, layout: Layout, host_id: int) -> bool:
        """Whether the room is there, on the node that was chosen for it."""


@dataclass(frozen=True, slots=True)
class Vacate(Goal):
    node_id: int

    def forces(self, mover: Mover) -> bool:
        return mover.node_id == self.node_id

    def is_met(self, layout: Layout, host_id: int) -> bool:
        return True  # The moves themselves are all that it takes.


@dataclass(frozen=True, slots=True)
class Fit(Goal):
    order: Mover

    def is_met(self, layout: Layout, host_id: int) -> bool:
        rules = layout.book.constraints(self.order.member, layout.member_nodes)
        return layout.admits(self.order, host_id) and rules.permits(host_id)


@dataclass(frozen=True, slots=True)
class Grow(Goal):
    server: Mover
    totals: Size

    def increase(self, node: Node) -> Size:
        return self.server.charge(node, self.totals).beyond(self.server.charge(node))

    def is_met(self, layout: Layout, host_id: int) -> bool:
        node = layout.node(host_id)
        return not node.for_upgrades.short_of(self.increase(node))
