"""The fleet view: one location's nodes and holds, in memory, as of one version."""

import copy
from bisect import bisect_right, insort
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain
from operator import itemgetter

from rpds import HashTrieMap

from app.inventory.locations import Location
from app.placement.fleet import Fleet
from app.placement.node import MirroredNode, Node, Usage
from app.placement.policy import NodePolicy, Policy
from app.policy.plugins import strategy_for
from app.reservations.model import Reservation, Status

EARLIEST = datetime.min.replace(tzinfo=UTC)
NEVER = datetime.max.replace(tzinfo=UTC)
LOOK_AHEAD = timedelta(seconds=10)


class LocationView:
    """A view that others can see is never changed: whoever wants to change one takes a `copy`.

    The maps of holds are immutable and shared, so a copy costs the same however many there are.
    """

    def __init__(self, location: Location, policy: Policy, max_staleness: float) -> None:
        self.location = location
        self.policy = policy
        self.holds: HashTrieMap[str, Reservation] = HashTrieMap()  # in no order
        # In other locations, on the twins of nodes here. Only their ports count.
        self._twin_holds: HashTrieMap[str, Reservation] = HashTrieMap()
        self.at_risk: set[str] = set()
        self.pending_by_customer: HashTrieMap[tuple[str, str], int] = HashTrieMap()
        self.pending_memory = 0
        self._max_staleness = timedelta(seconds=max_staleness)
        self._fleet = Fleet(strategy=strategy_for(policy, location.id, location.name))
        self._circuit_window = timedelta(seconds=self._fleet.strategy.policy.circuit.window_seconds)
        self._edited: dict[int, Node] = {}  # not yet in `_fleet`
        self._horizon = EARLIEST
        self._due: list[tuple[datetime, str]] = []  # every deadline up to the horizon, in order
        self._next_ageing = NEVER  # no later than the next change that time makes to a node
        self._advanced: LocationView | None = None

    def copy(self) -> "LocationView":
        view = copy.copy(self)
        view.at_risk, view._due = self.at_risk.copy(), self._due.copy()
        view._edited, view._advanced = self._edited.copy(), None
        return view

    @property
    def fleet(self) -> Fleet:
        if self._edited:
            self._fleet, self._edited = self._fleet.replacing(*self._edited.values()), {}
        return self._fleet

    def fleet_without(self, *reservation_ids: str) -> Fleet:
        """The fleet with these holds counted as free, so that a buyer never competes with them."""
        fleet = self.fleet
        for hold in filter(None, map(self._counted, reservation_ids)):
            if hold.is_live:
                fleet = fleet.releasing(hold.node_id, self.usage_of(hold))
        return fleet

    @property
    def twins(self) -> dict[int, list[int]]:
        """For each node, here or elsewhere, the nodes here that share an address with it."""
        return self._fleet.twins

    def counts(self, hold: Reservation) -> bool:
        """Whether the hold takes anything from this location."""
        return hold.occupies and (
            hold.location_id == self.location.id or hold.node_id in self.twins
        )

    def is_surely(self, reference: str) -> bool:
        """Whether a look-up could find no other. An id wins, and a name of digits may be one."""
        named = reference == self.location.name and not reference.isdigit()
        return (named or reference == self.location.id) and len(self._fleet) > 0

    def node(self, node_id: int) -> Node | None:
        return self._edited.get(node_id) or self._fleet.get(node_id)

    def policy_for(self, node_id: int) -> NodePolicy:
        return self.policy.for_node(node_id, self.location.id, self.location.name)

    def usage_of(self, hold: Reservation) -> Usage:
        node = self.node(hold.node_id)
        return hold.usage(node.policy if node else self.policy_for(hold.node_id))

    def add(self, hold: Reservation) -> None:
        if hold.location_id == self.location.id:
            self.holds = self.holds.insert(hold.id, hold)
            if hold.at_risk:
                self.at_risk.add(hold.id)
        else:
            self._twin_holds = self._twin_holds.insert(hold.id, hold)
        self._count(hold, +1)
        if hold.expires_at and hold.expires_at <= self._horizon:
            insort(self._due, (hold.expires_at, hold.id))

    def discard(self, reservation_id: str) -> bool:
        """Returns whether the hold was counted here."""
        if (hold := self._counted(reservation_id)) is None:
            return False
        if hold.location_id == self.location.id:
            self.holds = self.holds.remove(hold.id)
            self.at_risk.discard(hold.id)
        else:
            self._twin_holds = self._twin_holds.remove(hold.id)
        self._count(hold, -1)
        return True

    def load(
        self, mirrored_nodes: Iterable[MirroredNode], *, instead_of: Collection[int] = ()
    ) -> None:
        """Take in nodes that were read from the mirror; those not found there have left."""
        nodes = {
            mirrored.id: Node.of(mirrored, self.policy_for(mirrored.id))
            for mirrored in mirrored_nodes
        }
        for hold in self.holds.values():
            if node := nodes.get(hold.node_id):
                nodes[node.id] = node.holding(hold.usage(node.policy))
        for node in nodes.values():
            if twin_ids := node.ports.twin_ids:
                nodes[node.id] = self._with_holds_on(twin_ids, node)
        if nodes.keys() == set(instead_of) and all(map(self.node, nodes)):
            self._edited.update(nodes)
        else:
            staying = (node for node in self.fleet if node.id not in instead_of)
            self._fleet = Fleet([*staying, *nodes.values()], self._fleet.strategy)
        if any(map(self._deadlines_of, nodes.values())):
            self._next_ageing = EARLIEST

    def add_failure(self, node_id: int, at: datetime) -> None:
        if node := self.node(node_id):
            health = replace(node.health, failures=(*node.health.failures, at))
            self._edited[node_id] = node._replace(health=health)
            self._next_ageing = EARLIEST

    def advance(self, now: datetime) -> list[Reservation]:
        """Let time pass for the nodes, and return this location's holds that have lapsed."""
        return [hold for hold in self._advance(now) if hold.id in self.holds]

    def _advance(self, now: datetime) -> list[Reservation]:
        if now >= self._next_ageing:
            self._age_nodes(now)
        self.look_ahead(now)
        count = bisect_right(self._due, now, key=itemgetter(0))
        due, self._due = self._due[:count], self._due[count:]
        # Some have been confirmed, cancelled or extended since they were listed.
        holds = filter(None, map(self._counted, dict.fromkeys(held for _, held in due)))
        return [hold for hold in holds if hold.has_lapsed(now)]

    def look_ahead(self, now: datetime) -> None:
        """A pass over all the holds is slow, so one finds the deadlines of the next seconds."""
        if now >= self._horizon:
            self._horizon = horizon = now + LOOK_AHEAD
            deadlines = ((hold.expires_at, hold.id) for hold in self._all_counted())
            self._due = sorted((at, held) for at, held in deadlines if at and at <= horizon)

    def at(self, now: datetime) -> "LocationView":
        """This view for a reader, who cannot record expiry but must not count what has expired."""
        view = self._advanced or self
        if now >= min(view._next_ageing, view._due[0][0] if view._due else view._horizon):
            view = self._advanced = view.copy()
            for hold in view._advance(now):
                view.discard(hold.id)
        return view

    def _age_nodes(self, now: datetime) -> None:
        deadlines = []
        for node in self.fleet:
            deadlines += (own := self._deadlines_of(node))
            if own and min(own) <= now:
                since = node.mirrored.unreconciled_since
                stale = since is not None and since + self._max_staleness <= now
                health = node.health.at(now, self._circuit_window)
                self._edited[node.id] = node._replace(stale=stale, health=health)
        self._next_ageing = min((at for at in deadlines if at > now), default=NEVER)

    def _deadlines_of(self, node: Node) -> list[datetime]:
        deadlines = node.health.deadlines(self._circuit_window)
        if node.mirrored.unreconciled_since and not node.stale:
            deadlines.append(node.mirrored.unreconciled_since + self._max_staleness)
        return deadlines

    def _counted(self, reservation_id: str) -> Reservation | None:
        return self.holds.get(reservation_id) or self._twin_holds.get(reservation_id)

    def _all_counted(self) -> Iterable[Reservation]:
        return chain(self.holds.values(), self._twin_holds.values())

    def _with_holds_on(self, twin_ids: set[int], node: Node) -> Node:
        ports = node.ports
        for hold in self._all_counted():
            if hold.node_id in twin_ids:
                usage = hold.usage(node.policy)
                ports = ports.held_on(hold.node_id, usage.allocations, usage.dedicated_ip, +1)
        return node._replace(ports=ports)

    def _count(self, hold: Reservation, step: int) -> None:
        usage, is_own = self.usage_of(hold), hold.location_id == self.location.id
        for node in self._fleet.counting(hold.node_id, usage, step, self.node):
            if is_own or node.id != hold.node_id:  # or its node has moved here, and it will follow
                self._edited[node.id] = node
        if hold.status is not Status.PENDING or not is_own:
            return
        self.pending_memory += step * usage.size.memory
        if hold.customer:
            buyer, counts = (hold.client, hold.customer), self.pending_by_customer
            count = counts.get(buyer, 0) + step
            self.pending_by_customer = (
                counts.insert(buyer, count) if count else counts.remove(buyer)
            )
