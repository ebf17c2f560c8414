"""Placing several servers in one location, all or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from random import Random

from app.errors import NoCapacity
from app.placement.choice import Placement, no_capacity, place
from app.placement.fleet import Fleet
from app.placement.node import Node
from app.placement.ports import Allocation
from app.placement.ranking import Ranking
from app.placement.rules import UNBOUND, Bounds, RuleBook, Seats
from app.placement.survey import Survey
from app.placement.want import Want

# A step is looking at a node, or seating an item. 6 items on 4 nodes take at most 10,920.
SEARCH_STEPS = 20_000

Seat = tuple[int, tuple[Allocation, ...]]  # a node's id, and ports on it


@dataclass(frozen=True, slots=True)
class Ties:
    """The rules that bear on a cart, where their members sit, and which member each item is."""

    book: RuleBook = field(default_factory=RuleBook)
    seats: Seats = field(default_factory=dict)
    members: Sequence[str] = ()

    def bounds(self, item: int, placed: dict[int, int]) -> Bounds:
        """`placed` gives the nodes of the items that have one so far."""
        if not self.book.rules:
            return UNBOUND
        in_cart = {self.members[other]: node_id for other, node_id in placed.items()}
        return self.book.bounds(self.members[item], {**self.seats, **in_cart})


def place_cart(
    fleet: Fleet, wants: Sequence[Want], ties: Ties | None = None, random: Random | None = None
) -> list[Placement]:
    """Place the items as single holds would be; if that strands one, search for a way."""
    ties = ties or Ties()
    try:
        return _in_turn(fleet, wants, ties, dict.fromkeys(range(len(wants))), random)
    except NoCapacity:
        if len(wants) > 1 and (seats := _Search(fleet, wants, ties).run()):
            return _in_turn(fleet, wants, ties, seats, None)
        raise


def _in_turn(
    fleet: Fleet,
    wants: Sequence[Want],
    ties: Ties,
    seats: dict[int, Seat | None],
    random: Random | None,
) -> list[Placement]:
    """Take the items in the order of `seats`. One that has a seat gets it, if the filter agrees."""
    placements: dict[int, Placement] = {}
    for item, seat in seats.items():
        placed = {other: placement.node_id for other, placement in placements.items()}
        survey = Survey(fleet, wants[item], ties.bounds(item, placed))
        placement = place(survey, random, prefer=seat[0] if seat else None)
        if seat:
            assert placement.node_id == seat[0], "the search applies the same filters"
            placement = replace(placement, allocations=seat[1])
        placements[item] = placement
        if len(placements) < len(wants) and (node := fleet.get(placement.node_id)):
            fleet = fleet.replacing(node.holding(node.claim(wants[item], placement.allocations)))
    return [placements[item] for item in range(len(wants))]


class _Search:
    """Depth-first, hardest item first, over each item's own shortlist of nodes."""

    def __init__(self, fleet: Fleet, wants: Sequence[Want], ties: Ties) -> None:
        self._wants, self._ties, self._strategy = wants, ties, fleet.strategy
        self._nodes = {node.id: node for node in fleet}
        self._tied = any(map(ties.book.binds, ties.members))
        self._shortlists = [self._shortlist(fleet, item) for item in range(len(wants))]
        self._order = sorted(range(len(wants)), key=self._ease)
        self._placed: dict[int, int] = {}
        self._ports: dict[int, tuple[Allocation, ...]] = {}
        self._steps_left = SEARCH_STEPS

    def run(self) -> dict[int, Seat | None] | None:
        if not self._seat_from(0):
            return None
        return {item: (self._placed[item], self._ports[item]) for item in self._order}

    def _shortlist(self, fleet: Fleet, item: int) -> dict[int, None]:
        """The nodes that could take the item alone, best first."""
        survey = Survey(fleet, self._wants[item], self._ties.bounds(item, {}))
        if not survey.fits:
            raise no_capacity(survey)
        # With as many nodes as the cart has items, one is always left untouched by the others.
        # That is enough, unless a rule wants the item on the very node that another took.
        enough = None if self._tied else len(self._wants)
        return {
            fleet.nodes[column].id: None for column in Ranking(survey).every_eligible()[:enough]
        }

    def _ease(self, item: int) -> tuple[int, ...]:
        """Fussy ports go first, because an item's ports on one IP are chosen without search."""
        ports, size = self._wants[item].ports, self._wants[item].size
        return (
            ports.acceptable.bit_count() - ports.count if ports.ranges else 2**16,
            -ports.count if ports.adjacent else 0,
            len(self._shortlists[item]),
            -size.memory,
            -size.disk,
        )

    def _seat_from(self, depth: int) -> bool:
        if depth == len(self._order):
            return True
        item = self._order[depth]
        for node, ports in self._options(depth):
            if self._steps_left <= 0:
                break
            self._steps_left -= 1
            self._placed[item], self._ports[item] = node.id, ports
            self._nodes[node.id] = node.holding(node.claim(self._wants[item], ports))
            if self._seat_from(depth + 1):
                return True
            self._nodes[node.id] = node
            del self._placed[item]
        return False

    def _options(self, depth: int) -> Iterator[tuple[Node, tuple[Allocation, ...]]]:
        item = self._order[depth]
        want = self._wants[item]
        later = [self._wants[other].ports for other in self._order[depth + 1 :]]
        wanted_later = reduce(or_, (ports.acceptable for ports in later if ports.ranges), 0)
        # Which IP an item takes matters only to an item that is particular about its ports.
        ip_matters = not all(ports.takes_any for ports in [want.ports, *later])
        tried = set()
        for node in self._still_fitting(item):
            # A node that is the twin of one that failed would fail too.
            likeness = (
                node.available,
                node.free_slots,
                node.policy.unlimited_server,
                node.ports.shape() if ip_matters else min(node.ports.free_count, len(later) + 1),
                tuple(node.id in shortlist for shortlist in self._shortlists),
                self._tied and frozenset(i for i, at in self._placed.items() if at == node.id),
                node.id if self._strategy.filters else None,
            )
            if likeness in tried:
                continue
            tried.add(likeness)
            for ports in node.ports.options(want.ports, spare=wanted_later):
                yield node, ports
                if not ip_matters:
                    break

    def _still_fitting(self, item: int) -> Iterator[Node]:
        """The filters whose answers the other items can change, but for ports."""
        want, bounds = self._wants[item], self._ties.bounds(item, self._placed)
        shortlist = self._shortlists[item]
        only = next((bound.nodes for bound in bounds.strict if not bound.keep_off), None)
        for node_id in shortlist if only is None or len(only) > 1 else only & shortlist.keys():
            if self._steps_left <= 0:
                return
            self._steps_left -= 1
            node = self._nodes[node_id]
            if (
                bounds.permits(node_id)
                and node.free_slots >= 1
                and not node.short_of(node.policy.charge(want.size))
                and not self._strategy.excludes(node, want)
            ):
                yield node
