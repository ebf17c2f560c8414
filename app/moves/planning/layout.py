"""Where a location's servers sit, and what each move does to that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.node import CLOSURE, Node
from app.placement.ports import Allocation, PortPool, PortRequest
from app.placement.request import PlacementRequest
from app.placement.rules import UNCONSTRAINED, Constraints, MemberNodes, RuleBook
from app.placement.sizes import NOTHING, Size

NOWHERE = 0  # the node of an order that room is being made for


@dataclass(frozen=True, slots=True)
class Mover:
    """Something that could go to another node: a server, a hold, or an order with no node yet."""

    id: int | str  # a server's, or a reservation's
    node_id: int
    request: PlacementRequest  # what it needs there, with any upgrade that is held for it
    limits: Size | None = None  # a server's own
    allocations: tuple[Allocation, ...] = ()
    member: str | None = None  # what the rules know it by
    last_memory: int = 0
    overhead_memory: int = 0

    @property
    def is_server(self) -> bool:
        return self.limits is not None

    @property
    def disk(self) -> int:
        """What a transfer has to copy, at most."""
        return self.limits.disk if self.limits else 0

    def charge(self, node: Node, size: Size | None = None) -> Size:
        """What it counts for on this node, as it is or with these limits."""
        size = size or self.request.size
        unlimited = 0 if size.memory else self.last_memory or (self.limits or NOTHING).memory
        charge = node.policy.charge_server(size, unlimited)
        return charge._replace(memory=charge.memory + self.overhead_memory)

    def request_on(self, node: Node) -> PlacementRequest:
        return replace(self.request, size=self.charge(node))


class Step(NamedTuple):
    mover: Mover
    to_node_id: int
    allocations: tuple[Allocation, ...] = ()


@dataclass(frozen=True, slots=True)
class Layout:
    """A location at one moment of a plan. Immutable: a step gives a new one."""

    fleet: Fleet
    book: RuleBook = field(default_factory=RuleBook)
    member_nodes: MemberNodes = field(default_factory=dict)

    def node(self, node_id: int) -> Node:
        node = self.fleet.get(node_id)
        assert node is not None, "a plan names only the nodes of its own location"
        return node

    def closing(self, node_id: int) -> "Layout":
        """With a node that takes nothing more."""
        return replace(self, fleet=self.fleet.holding(node_id, CLOSURE))

    def mates(self, mover: Mover) -> frozenset[str]:
        """The others that strict rules keep on one node with it."""
        return (
            self.book.group(mover.member).members - {mover.member} if mover.member else frozenset()
        )

    def constraints(self, mover: Mover) -> Constraints:
        """The rules on one move. Its mates cannot all move at once, so they are not in its way."""
        if not self.book.binds(mover.member):
            return UNCONSTRAINED
        mates = self.mates(mover)
        others = {name: node for name, node in self.member_nodes.items() if name not in mates}
        return self.book.constraints(mover.member, others)

    def filtered(self, mover: Mover, node_id: int) -> FilterResult:
        """Put the filter of a sale to this move."""
        node = self.node(node_id)
        alone = Fleet([node], self.fleet.strategy)
        return FilterResult(alone, mover.request_on(node), self.constraints(mover))

    def admits(self, mover: Mover, node_id: int) -> bool:
        return self.fleet.get(node_id) is not None and self.filtered(mover, node_id).fits

    def after(self, step: Step) -> "Layout":
        return self.arrived(step).left_by(step.mover)

    def arrived(self, step: Step) -> "Layout":
        """With the mover counted on its new node, as well as on its old one."""
        mover, node = step.mover, self.node(step.to_node_id)
        usage = node.usage(mover.request_on(node), step.allocations)
        moved = {mover.member: node.id} if mover.member and self.book.binds(mover.member) else {}
        return Layout(self.fleet.holding(node.id, usage), self.book, {**self.member_nodes, **moved})

    def left_by(self, mover: Mover) -> "Layout":
        """With a server's room and ports free on its old node."""
        if mover.limits is None:  # A hold leaves only a node that takes nothing more.
            return self
        node = self.node(mover.node_id)
        ports = node.ports.unassigning(mover.allocations)
        if kept_ip := mover.request.ports.dedicated_ip_of(mover.allocations):
            ports = ports.releasing((), kept_ip)
        emptier = node._replace(
            mirrored=replace(node.mirrored, server_count=node.mirrored.server_count - 1),
            allocated=node.allocated.beyond(mover.charge(node, mover.limits)),
            ports=ports,
        )
        return replace(self, fleet=self.fleet.replacing(emptier))


def same_numbers(
    pool: PortPool, request: PortRequest, present: Sequence[Allocation]
) -> tuple[Allocation, ...]:
    """The free ports with a server's present numbers, on the IP that has the most of them."""
    numbers = [allocation.port for allocation in present]
    offers = (
        address.allocations(port for port in numbers if address.free >> port & 1)
        for address in pool.by_preference()
        if address.free.bit_count() >= request.count
        and not (request.dedicated_ip and address.in_use)
    )
    return max(offers, key=len, default=())
