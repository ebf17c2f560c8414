"""Placing several servers in one location, all or none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from app.errors import NoCapacity
from app.placement.choice import Placement, no_capacity, place, ranking
from app.placement.fleet import Fleet
from app.placement.node import Claim, Node
from app.placement.ports import Allocation
from app.placement.survey import Survey, Want

# Trying 6 items on 4 nodes in every way takes 5,460 steps.
SEARCH_STEPS = 20_000

Seat = tuple[int, tuple[Allocation, ...]]  # a node's id, and ports on it


def place_cart(fleet: Fleet, wants: Sequence[Want]) -> list[Placement]:
    """Place the items as single holds would be; if that strands one, search for a way."""
    try:
        return _in_turn(fleet, wants)
    except NoCapacity:
        if len(wants) > 1 and (seats := _Search(fleet, wants).run()):
            return _in_turn(fleet, wants, seats)
        raise


def _in_turn(fleet: Fleet, wants: Sequence[Want], seats: Sequence[Seat] = ()) -> list[Placement]:
    placements = []
    for index, want in enumerate(wants):
        node_id, ports = seats[index] if seats else (None, None)
        placement = place(Survey(fleet, want), prefer=node_id)
        if ports is not None:
            placement = replace(placement, allocations=ports)
        placements.append(placement)
        if index + 1 < len(wants) and (node := fleet.get(placement.node_id)):
            fleet = fleet.replacing(_holding(node, want, placement.allocations))
    return placements


def _holding(node: Node, want: Want, ports: tuple[Allocation, ...]) -> Node:
    charge = node.policy.charge(want.size)
    return node.holding(Claim(charge, ports, want.ports.dedicated_ip_of(ports)))


class _Search:
    """Depth-first, hardest item first, over each item's own shortlist of nodes."""

    def __init__(self, fleet: Fleet, wants: Sequence[Want]) -> None:
        self._wants = wants
        self._nodes = {node.id: node for node in fleet}
        self._shortlists = [self._shortlist(fleet, want) for want in wants]
        self._order = sorted(range(len(wants)), key=self._ease)
        self._seats: dict[int, Seat] = {}
        self._steps_left = SEARCH_STEPS

    def run(self) -> list[Seat] | None:
        found = self._seat_from(0)
        return [self._seats[index] for index in range(len(self._wants))] if found else None

    def _shortlist(self, fleet: Fleet, want: Want) -> list[int]:
        survey = Survey(fleet, want)
        if not survey.fits:
            raise no_capacity(survey)
        # With as many nodes as the cart has items, one is always left untouched by the others.
        return [fleet.nodes[column].id for column in ranking(survey)[0][: len(self._wants)]]

    def _ease(self, index: int) -> tuple[int, ...]:
        """Fussy ports go first, because an item's ports on one IP are chosen without search."""
        ports, size = self._wants[index].ports, self._wants[index].size
        return (
            ports.acceptable.bit_count() - ports.count if ports.ranges else 2**16,
            -ports.count if ports.adjacent else 0,
            len(self._shortlists[index]),
            -size.memory,
            -size.disk,
        )

    def _seat_from(self, depth: int) -> bool:
        if depth == len(self._order):
            return True
        index = self._order[depth]
        for node, ports in self._options(depth):
            if self._steps_left == 0:
                break
            self._steps_left -= 1
            self._seats[index] = node.id, ports
            self._nodes[node.id] = _holding(node, self._wants[index], ports)
            if self._seat_from(depth + 1):
                return True
            self._nodes[node.id] = node
        return False

    def _options(self, depth: int) -> Iterator[tuple[Node, tuple[Allocation, ...]]]:
        want = self._wants[self._order[depth]]
        later = [self._wants[index].ports for index in self._order[depth + 1 :]]
        wanted_later = reduce(or_, (ports.acceptable for ports in later if ports.ranges), 0)
        # Which IP an item takes matters only to an item that is particular about its ports.
        ip_matters = not all(ports.takes_any for ports in [want.ports, *later])
        tried = set()
        for node_id in self._shortlists[self._order[depth]]:
            node = self._nodes[node_id]
            if node.short_of(node.policy.charge(want.size)):
                continue
            # A node that is the twin of one that failed would fail too.
            likeness = (
                node.available,
                node.policy.unlimited_server,
                node.ports.shape() if ip_matters else min(node.ports.free_count, len(later) + 1),
                tuple(node_id in shortlist for shortlist in self._shortlists),
            )
            if likeness in tried:
                continue
            tried.add(likeness)
            for ports in node.ports.options(want.ports, spare=wanted_later):
                yield node, ports
                if not ip_matters:
                    break
