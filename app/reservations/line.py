"""One location's line for room, and finding those in it that the room might now fit.

A line is part of a view, and is copied with it. It is long just when nothing in it fits, so it
must not be searched for every sale. It remembers what has happened since its last search: who has
joined, and which nodes may have gained room. A sale does neither, and so costs it nothing. A
search looks at the newcomers, and puts the rest only to those nodes, all sizes at once in NumPy.

That memory is this process's own, and is never stored. A view that is read whole starts with
everybody as a newcomer, and one that catches up sees the same claims end as their writer did. So
no replica, and no restart, can miss room that came free.

A paid hold that has lost its node, and would fit on another, is in line but `deferred`. Its shop
may `confirm` or `move` it, or its node may come back, so it is served only before somebody else is.
"""

import copy
import heapq
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

import numpy as np
from rpds import HashTrieMap, HashTrieSet

from app.placement.fleet import Fleet, Mask
from app.placement.ports import PortRequest
from app.placement.request import PlacementRequest
from app.placement.sizes import NOTHING
from app.reservations.model import Kind, Reservation

LONGEST_LINE = 20_000  # Past it no hold may wait, though a paid order always joins.
FEW_NEWCOMERS = 32  # who are quicker to try one by one than to index


def place_in_line(hold: Reservation) -> tuple[bool, datetime | None, str]:
    """What a line is sorted by: the paid by when they paid, then the others by when they joined."""
    return hold.paid_at is None, hold.paid_at or hold.in_line_since, hold.id


class Line:
    def __init__(self) -> None:
        self.entries: HashTrieMap[str, Reservation] = HashTrieMap()  # by id, in no order
        self.last_joined: datetime | None = None
        # Somebody had room at the last search, and was kept from it by something else.
        self.held_back = False
        self.deferred: HashTrieSet[str] = HashTrieSet()
        self._newcomers: HashTrieSet[str] = HashTrieSet()
        self._freed: HashTrieSet[int] = HashTrieSet()  # node ids
        self._index: _Index | None = None

    def __len__(self) -> int:
        return len(self.entries)

    def copy(self) -> "Line":
        return copy.copy(self)

    def in_order(self) -> list[Reservation]:
        return sorted(self.entries.values(), key=place_in_line)

    def add(self, hold: Reservation) -> None:
        assert hold.in_line_since is not None
        self.entries = self.entries.insert(hold.id, hold)
        self.last_joined = max(hold.in_line_since, self.last_joined or hold.in_line_since)
        self._newcomers, self._index = self._newcomers.insert(hold.id), None
        if hold.can_wait:
            self.deferred = self.deferred.insert(hold.id)

    def discard(self, reservation_id: str) -> Reservation | None:
        if hold := self.entries.get(reservation_id):
            self.entries = self.entries.remove(reservation_id)
            self._newcomers = self._newcomers.discard(reservation_id)
            self.deferred = self.deferred.discard(reservation_id)
            # The index goes on serving while it lists a few who have left.
            if self._index and len(self._index.holds) > 2 * len(self.entries):
                self._index = None
        return hold

    def note_freed(self, node_ids: Iterable[int]) -> None:
        """Note that these nodes may now take something that they would not before."""
        if self.entries:
            self._freed = self._freed.update(node_ids)

    @property
    def needs_search(self) -> bool:
        return len(self.entries) > len(self.deferred) and bool(self._freed or self._newcomers)

    def stop_deferring(self) -> None:
        self.deferred = HashTrieSet()

    def note_searched(self, *, held_back: bool) -> None:
        self._newcomers, self._freed, self.held_back = HashTrieSet(), HashTrieSet(), held_back
        self.stop_deferring()

    def candidates(self, fleet: Fleet, most_unpaid_memory: float) -> Iterator[Reservation]:
        """List, in their order, all who may have come to fit since the last search.

        Rules and plug-ins are not asked, so some may still be refused. An unpaid hold is listed
        only if its memory is within `most_unpaid_memory`.
        """
        # What held somebody back, or a cap, may have been lifted by a change on any other node.
        elsewhere_counts = bool(self._freed) and (self.held_back or most_unpaid_memory < np.inf)
        node_ids: Collection[int] = self._freed
        newcomers: Collection[str] = self._newcomers
        if elsewhere_counts or len(newcomers) > FEW_NEWCOMERS:
            node_ids, newcomers = {node.id for node in fleet}, ()
        found = iter(sorted(map(self.entries.__getitem__, newcomers), key=place_in_line))
        if node_ids:
            self._index = index = self._index or _Index(self.in_order())
            fitting = index.fitting(fleet, node_ids, most_unpaid_memory)
            others = (h for h in fitting if h.id in self.entries and h.id not in newcomers)
            found = iter(heapq.merge(found, others, key=place_in_line))
        return found


class _Index:
    """A line in columns. What is asked besides a size has few variants, each judged once a node."""

    def __init__(self, holds: list[Reservation]) -> None:
        self.holds = holds
        self._sizes = np.array([hold.size for hold in holds], np.float64).reshape(-1, 3).T.copy()
        self._has_unlimited = not self._sizes.all()
        self._unpaid: Mask = np.array([hold.paid_at is None for hold in holds], bool)
        variants: dict[tuple[PortRequest, frozenset[str], int | None], int] = {}
        numbers = [variants.setdefault((h.ports, h.labels, h.egg), len(variants)) for h in holds]
        self._variant_of = np.array(numbers, np.intp)
        self._variants = [
            PlacementRequest(NOTHING, ports, labels, egg=egg) for ports, labels, egg in variants
        ]
        self._least = np.full((len(variants), 3), np.inf)  # of each resource, in each variant
        np.minimum.at(self._least, self._variant_of, self._sizes.T)
        # These have room of their own to count on, so their sizes do not tell.
        self._partly_placed = [
            row
            for row, hold in enumerate(holds)
            if hold.kind is Kind.UPGRADE or (hold.is_live and not hold.node_is_gone)
        ]

    def fitting(
        self, fleet: Fleet, node_ids: Collection[int], most_unpaid_memory: float
    ) -> Iterator[Reservation]:
        fits = np.zeros(len(self.holds), bool)
        for column in map(fleet.column_of, node_ids):
            if column is not None and fleet.sellable[column] and fleet.free_slots[column] >= 1:
                suited = self._suited_variants(fleet, column)
                if suited.any():
                    fits |= suited[self._variant_of] & self._small_enough(fleet, column)
        if most_unpaid_memory < np.inf:
            fits &= ~self._unpaid | (self._sizes[0] <= most_unpaid_memory)
        for row in self._partly_placed:
            hold = self.holds[row]
            fits[row] = hold.kind is Kind.CREATE or hold.node_id in node_ids
        return map(self.holds.__getitem__, np.flatnonzero(fits))

    def _small_enough(self, fleet: Fleet, column: int) -> Mask:
        charges = self._sizes
        if self._has_unlimited:
            charges = np.where(charges > 0, charges, fleet.unlimited_charge[:, [column]])
        small_enough: Mask = np.logical_and.reduce(charges <= fleet.available[:, [column]])
        return small_enough

    def _suited_variants(self, fleet: Fleet, column: int) -> Mask:
        """Those for which a node has the labels, the tags, the ports and at least some room."""
        node = fleet.nodes[column]
        suited: Mask = np.logical_and.reduce(self._least <= fleet.available[:, column], axis=1)
        for number in np.flatnonzero(suited).tolist():
            variant = self._variants[number]
            is_allowed = node.suits(variant.labels) and node.tags_allow(variant)
            suited[number] = is_allowed and node.ports.pick(variant.ports) is not None
        return suited
