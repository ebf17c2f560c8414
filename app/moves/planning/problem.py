"""The planner's input, sorted for the solver.

Servers that ask the same of a node are of one `Kind`, and those of a kind on one node that also
leave the same behind are a `Group`. The solver only counts them, and so never weighs one server
against its equal. A host that sells nine sizes has about nine kinds, however many servers it has.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, compress

from app.moves.planning.goals import Fit, Goal, Grow, Vacate
from app.moves.planning.layout import Layout, Mover
from app.moves.planning.resources import SIZES, Amounts, Resource, Resources, amounts_of
from app.placement.filtering import FilterResult
from app.placement.node import Node
from app.placement.ports import PortRequest
from app.placement.request import PlacementRequest
from app.placement.rules import Constraints
from app.placement.sizes import NOTHING, RESOURCES

ROUNDING = 1e-9  # of shares that add up to one
_CURABLE = {*RESOURCES, "max_servers", "ports"}

Obstacles = frozenset[tuple[str, frozenset[int]]]  # each reason, with the nodes that it rules out


@dataclass(eq=False)
class Kind:
    sample: Mover
    obstacles: Obstacles

    def obstacles_on(self, node_id: int) -> list[str]:
        """What keeps it off the node, whichever other servers move."""
        return [reason for reason, node_ids in self.obstacles if node_id in node_ids]


@dataclass(eq=False)
class Group:
    kind: Kind
    node_id: int
    frees: Amounts
    movers: list[Mover] = field(default_factory=list)  # the one with the least disk first


@dataclass(frozen=True, eq=False)
class Host:
    """A node on which the goal could be met."""

    node: Node
    wants: Amounts  # to be free there in the end
    short: dict[Resource, float]  # how much of that is not; below zero if there is more
    fewest: float  # no plan for it has fewer moves; infinite if its servers cannot free enough
    departures: float  # how many of those must be its own servers'


class Problem:
    def __init__(self, layout: Layout, movers: Sequence[Mover], goal: Goal) -> None:
        """`movers` are those that may move. Everything else in the layout stays."""
        self.layout, self.goal = layout, goal
        self.growing = goal.server if isinstance(goal, Grow) else None
        self._movers = _with_their_mates(layout, movers)
        order = [goal.order] if isinstance(goal, Fit) else []
        self._resources = Resources(layout, [*self._movers, *order])
        self._members = {mover.member for mover in self._movers}
        self._asked: dict[Hashable, Obstacles] = {}
        self.groups: dict[int, list[Group]] = defaultdict(list)  # by node
        self._group_movers()
        self.free, self.needs = cache(self._free), cache(self._needs)
        self.hosts = sorted(self._hosts(), key=lambda host: (host.fewest, host.node.id))

    def group_of(self, mover: Mover) -> Group | None:
        """None if it cannot move."""
        return next((each for each in self.groups[mover.node_id] if mover in each.movers), None)

    def kind_of(self, order: Mover) -> Kind:
        return Kind(order, self._obstacles(order))

    def fits_now(self, kind: Kind, node_id: int) -> bool:
        needs = self.needs(kind, node_id).items()
        return all(amount <= self.free(node_id, resource) for resource, amount in needs)

    def roomiest(self) -> list[int]:
        """The nodes that are open to sales, from the one with the most memory available."""
        fleet = self.layout.fleet
        order = sorted(range(len(fleet)), key=lambda column: -fleet.available[0, column])
        return [fleet.nodes[column].id for column in order if fleet.sellable[column]]

    def _free(self, node_id: int, resource: Resource) -> float:
        return self._resources.free(self.layout.node(node_id), resource)

    def _needs(self, kind: Kind, node_id: int) -> Amounts:
        return self._resources.needs(kind.sample, self.layout.node(node_id))

    def _obstacles(self, mover: Mover) -> Obstacles:
        """Ask the filter what keeps a mover off each node, leaving out what moves can cure."""
        fleet, request = self.layout.fleet, mover.request
        if not fleet.strategy.filters:  # Only a plug-in's answer could depend on the rest.
            request = PlacementRequest(NOTHING, PortRequest(0), request.labels, egg=request.egg)
        constraints = self._constraints(mover)
        if (question := (request, constraints.strict)) not in self._asked:
            masks = FilterResult(fleet, request, constraints).turned_away
            lasting = {name: mask for name, mask in masks.items() if name not in _CURABLE}
            self._asked[question] = frozenset(
                (name, frozenset(node.id for node in compress(fleet, mask)))
                for name, mask in lasting.items()
                if mask.any()
            )
        return self._asked[question]

    def _group_movers(self) -> None:
        kinds: dict[Hashable, Kind] = {}
        groups: dict[Hashable, Group] = {}
        for mover in sorted(self._movers, key=lambda mover: (mover.disk, str(mover.id))):
            obstacles = self._obstacles(mover)
            likeness = self._likeness(mover), obstacles
            if likeness not in kinds:
                kinds[likeness] = Kind(mover, obstacles)
            ips = frozenset(allocation.ip for allocation in mover.allocations)
            key = likeness, mover.node_id, mover.limits, len(mover.allocations), ips
            if key not in groups:
                groups[key] = Group(kinds[likeness], mover.node_id, self._resources.frees(mover))
                self.groups[mover.node_id].append(groups[key])
            groups[key].movers.append(mover)

    def _likeness(self, mover: Mover) -> Hashable:
        if self.layout.book.binds(mover.member) or mover == self.growing:
            return mover.id
        extra = mover.last_memory, mover.overhead_memory
        return mover.request.size, mover.request.ports, extra, mover.is_server

    def _constraints(self, mover: Mover) -> Constraints:
        """The rules on a mover that come from whatever stays where it is."""
        layout = self.layout
        if not layout.book.binds(mover.member):
            return layout.constraints(mover)
        mates = layout.mates(mover)
        staying = {
            name: node_id
            for name, node_id in layout.member_nodes.items()
            if name not in self._members or (name in mates and node_id != mover.node_id)
        }
        return layout.book.constraints(mover.member, staying)

    def _hosts(self) -> Iterator[Host]:
        goal, fleet = self.goal, self.layout.fleet
        if isinstance(goal, Vacate):
            leaving = (mover for group in self.groups[goal.node_id] for mover in group.movers)
            count = sum(mover.is_server for mover in leaving)
            yield Host(self.layout.node(goal.node_id), {}, {}, count, count)
        elif isinstance(goal, Fit):
            kind = self.kind_of(goal.order)
            for node in fleet:
                if node.sellable and not kind.obstacles_on(node.id):
                    yield self._host(node, self.needs(kind, node.id))
        elif isinstance(goal, Grow):
            group = self.group_of(goal.server)
            for node in fleet:
                if node.id == goal.server.node_id:
                    yield self._host(node, _beyond_kept(goal, node))
                elif group and node.sellable and not group.kind.obstacles_on(node.id):
                    yield self._host(
                        node, _beyond_kept(goal, node), self.needs(group.kind, node.id)
                    )

    def _host(self, node: Node, wants: Amounts, arrival: Amounts | None = None) -> Host:
        """`arrival` is the growing server, if it would have to move there."""
        short = {each: amount - self.free(node.id, each) for each, amount in wants.items()}
        in_all = dict(short)
        for each, amount in (arrival or {}).items():
            in_all[each] = amount + max(short.get(each, -math.inf), -self.free(node.id, each))
        departures = max(
            (self._fewest_to_free(node.id, each, amount) for each, amount in in_all.items()),
            default=0,
        )
        return Host(node, wants, short, departures + (arrival is not None), departures)

    def _fewest_to_free(self, node_id: int, resource: Resource, amount: float) -> float:
        if amount <= 0:
            return 0
        gains = (
            group.frees.get(resource, 0)
            for group in self.groups[node_id]
            for mover in group.movers
            if mover != self.growing
        )
        totals = enumerate(accumulate(sorted(gains, reverse=True)), start=1)
        return next((count for count, total in totals if total >= amount - ROUNDING), math.inf)


def _beyond_kept(goal: Grow, node: Node) -> Amounts:
    """What an upgrade needs besides the room that is kept for upgrades. It may be below zero."""
    kept = dict(zip(SIZES, node.kept, strict=True))
    return {each: amount - kept[each] for each, amount in amounts_of(goal.increase(node)).items()}


def _with_their_mates(layout: Layout, movers: Sequence[Mover]) -> list[Mover]:
    """Leave out those that a strict rule ties to something on their node which cannot move."""
    free = {mover.member for mover in movers}
    return [
        mover
        for mover in movers
        if all(
            mate in free or layout.member_nodes.get(mate) != mover.node_id
            for mate in layout.mates(mover)
        )
    ]
