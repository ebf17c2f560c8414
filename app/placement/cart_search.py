"""Finding nodes for a cart that could not be placed one item at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations

from app.placement.choice import no_capacity
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.node import Node
from app.placement.port_sharing import share_ports
from app.placement.ports import Allocation
from app.placement.ranking import Ranking
from app.placement.request import PlacementRequest
from app.placement.rules import RuleContext

# A step is one look at a node, an IP or a port. The search runs under the location's lock, so it
# must end; trying 6 items on 4 nodes in every way takes 5,460 looks at a node.
SEARCH_STEPS = 30_000

Assignment = tuple[int, tuple[Allocation, ...]]  # a node's id, and ports on it
Room = tuple[float, ...]  # memory, cpu, disk, servers and ports


class _OutOfSteps(Exception):
    pass


class CartSearch:
    """Depth-first, hardest item first, over each item's own shortlist of nodes."""

    def __init__(
        self, fleet: Fleet, requests: Sequence[PlacementRequest], rule_context: RuleContext
    ) -> None:
        self._requests, self._rule_context, self._strategy = requests, rule_context, fleet.strategy
        self._has_rules = any(map(rule_context.book.binds, rule_context.members))
        self._twins = fleet.twins
        self._any_ports = not fleet.twins and all(request.ports.takes_any for request in requests)
        self._shortlists = [self._shortlist(fleet, item) for item in range(len(requests))]
        self._order = sorted(
            range(len(requests)),
            key=lambda item: (len(self._shortlists[item]), *(-n for n in requests[item].size)),
        )
        listed = {node_id for shortlist in self._shortlists for node_id in shortlist}
        self._nodes = {node.id: node for node in fleet if node.id in listed}
        self._room = {node.id: _room(node, requests) for node in self._nodes.values()}
        kinds: dict[object, int] = {}
        self._kinds = {n.id: kinds.setdefault(self._traits(n), n.id) for n in self._nodes.values()}
        self._placed: dict[int, int] = {}
        self._items_on: dict[int, tuple[int, ...]] = defaultdict(tuple)
        self._ports: dict[tuple[int, tuple[int, ...]], list[tuple[Allocation, ...]] | None] = {}
        self._steps_left = SEARCH_STEPS

    def run(self) -> dict[int, Assignment] | None:
        """Each item's assignment, in an order in which they can be taken."""
        with suppress(_OutOfSteps):
            if self._assign_from(0):
                self._steps_left += SEARCH_STEPS  # for ports that there was no need to choose yet
                assignments = {
                    item: (node_id, ports)
                    for node_id, items in self._items_on.items()
                    for item, ports in zip(items, self._share(node_id, items) or (), strict=True)
                }
                assignments |= self._share_among_twins(self._items_on) or {}
                return {item: assignments[item] for item in self._order}
        return None

    def _shortlist(self, fleet: Fleet, item: int) -> dict[int, Room]:
        """The nodes that could take the item alone, best first, and what it would take of each."""
        request = self._requests[item]
        filtered = FilterResult(fleet, request, self._rule_context.constraints(item, {}))
        if not filtered.fits:
            raise no_capacity(filtered)
        # With as many nodes as the cart has items, one is always left untouched by the others.
        # That is enough, unless a rule wants the item on the very node that another took, or the
        # others take that node's ports on its twins.
        enough = None if self._has_rules or fleet.twins else len(self._requests)
        nodes = (fleet.nodes[column] for column in Ranking(filtered).every_eligible()[:enough])
        return {
            node.id: (*node.policy.charge(request.size), 1, request.ports.count) for node in nodes
        }

    def _traits(self, node: Node) -> object:
        """Equal for nodes that differ, for this cart, in nothing but the room that they have."""
        if self._strategy.filters or node.id in self._twins:
            return node.id
        takes = tuple(shortlist.get(node.id) for shortlist in self._shortlists)
        return takes, None if self._any_ports else node.ports.shape()

    def _assign_from(self, depth: int) -> bool:
        if depth == len(self._order):
            return True
        item = self._order[depth]
        for node_id, left in self._options(item):
            before = self._room[node_id], self._items_on[node_id]
            self._room[node_id], self._placed[item] = left, node_id
            self._items_on[node_id] += (item,)
            if self._assign_from(depth + 1):
                return True
            self._room[node_id], self._items_on[node_id] = before
            del self._placed[item]
        return False

    def _options(self, item: int) -> Iterator[tuple[int, Room]]:
        """The filters whose answers the other items can change, applied to the shortlist."""
        shortlist, constraints = (
            self._shortlists[item],
            self._rule_context.constraints(item, self._placed),
        )
        weight = sum(
            1 + len(each.nodes) // 50 for each in (*constraints.strict, *constraints.loose)
        )
        self._spend(len(self._requests) + weight if self._has_rules else 0)
        homes = [constraint.nodes for constraint in constraints.strict if not constraint.keep_off]
        only = next((nodes for nodes in homes if len(nodes) == 1), None)
        tried = set()
        for node_id in shortlist if only is None else only & shortlist.keys():
            self._spend(1)
            room, items = self._room[node_id], self._items_on[node_id]
            left = tuple(had - needed for had, needed in zip(room, shortlist[node_id], strict=True))
            if min(left) < 0 or not constraints.permits(node_id):
                continue
            # A node that is just like one that failed would fail too.
            company = items if self._has_rules or not self._any_ports else None
            if (likeness := (self._kinds[node_id], room, company)) in tried:
                continue
            tried.add(likeness)
            if self._has_ports(node_id, (*items, item)) and not self._is_filtered_out(
                node_id, item
            ):
                yield node_id, left

    def _has_ports(self, node_id: int, items: tuple[int, ...]) -> bool:
        if not (self._any_ports or self._share(node_id, items)):
            return False
        is_twin = node_id in self._twins
        return not is_twin or bool(self._share_among_twins(self._items_on | {node_id: items}))

    def _share(self, node_id: int, items: tuple[int, ...]) -> list[tuple[Allocation, ...]] | None:
        if (node_id, items) not in self._ports:
            requests = [self._requests[item].ports for item in items]
            pool = self._nodes[node_id].ports
            self._ports[node_id, items] = share_ports(pool, requests, self._spend)
        return self._ports[node_id, items]

    def _share_among_twins(
        self, items_on: dict[int, tuple[int, ...]]
    ) -> dict[int, Assignment] | None:
        """Choose ports for the items on twins. Each node chooses in turn, in every order."""
        twins = [node_id for node_id, items in items_on.items() if items and node_id in self._twins]
        for turns in permutations(twins):
            assignments: dict[int, Assignment] = {}
            for node_id in turns:
                self._spend(1 + len(assignments))
                pool, items = self._nodes[node_id].ports, items_on[node_id]
                for item, (twin_id, ports) in assignments.items():
                    alone = self._requests[item].ports.dedicated_ip_of(ports)
                    pool = pool.held_on(twin_id, ports, alone, +1)
                requests = [self._requests[item].ports for item in items]
                if (shares := share_ports(pool, requests, self._spend)) is None:
                    break
                assignments |= {
                    item: (node_id, ports) for item, ports in zip(items, shares, strict=True)
                }
            else:
                return assignments
        return None

    def _is_filtered_out(self, node_id: int, item: int) -> bool:
        if not self._strategy.filters:
            return False
        node, items = self._nodes[node_id], self._items_on[node_id]
        self._spend(len(self._requests))
        for other, ports in zip(items, self._share(node_id, items) or (), strict=True):
            node = node.holding(node.usage(self._requests[other], ports))
        return self._strategy.excludes(node, self._requests[item])

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _OutOfSteps


def _room(node: Node, requests: Sequence[PlacementRequest]) -> Room:
    """Counts beyond what the cart could use are cut off, so that more nodes are alike."""
    sizes = (math.inf if left is None else left for left in node.available)
    ports = min(node.ports.free_count, sum(request.ports.count for request in requests))
    return *sizes, min(node.free_slots, len(requests)), ports
