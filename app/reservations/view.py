"""The fleet view: one location's nodes and holds, in memory, as of one version."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.inventory.locations import Location
from app.placement.fleet import Fleet
from app.placement.node import Claim, Machine, Node
from app.placement.policy import NodePolicy, Policy
from app.policy.plugins import strategy_for
from app.reservations.model import Reservation, Status

AT_ONCE = datetime.min.replace(tzinfo=UTC)
NEVER = datetime.max.replace(tzinfo=UTC)


class LocationView:
    """A view that others can see is never changed: whoever wants to change one takes a `copy`."""

    def __init__(self, location: Location, policy: Policy, max_staleness: float) -> None:
        self.location = location
        self.policy = policy
        self.holds: dict[str, Reservation] = {}
        self.at_risk: set[str] = set()
        self.pending_by_customer: Counter[tuple[str, str]] = Counter()
        self._max_staleness = timedelta(seconds=max_staleness)
        self._fleet = Fleet(strategy=strategy_for(policy, location.id, location.name))
        self._circuit_window = timedelta(seconds=self._fleet.strategy.policy.circuit.window_seconds)
        self._edited: dict[int, Node] = {}  # not yet in `_fleet`
        self._next_deadline = NEVER  # no later than the next thing that time changes
        self._advanced: LocationView | None = None

    def copy(self) -> "LocationView":
        twin = copy.copy(self)
        twin.holds, twin.at_risk = self.holds.copy(), self.at_risk.copy()
        twin.pending_by_customer = self.pending_by_customer.copy()
        twin._edited, twin._advanced = self._edited.copy(), None
        return twin

    @property
    def fleet(self) -> Fleet:
        if self._edited:
            self._fleet, self._edited = self._fleet.replacing(*self._edited.values()), {}
        return self._fleet

    def fleet_without(self, *reservation_ids: str) -> Fleet:
        """The fleet with these holds counted as free, so that a buyer never competes with them."""
        fleet = self.fleet
        for hold in filter(None, map(self.holds.get, reservation_ids)):
            if hold.is_live and (node := fleet.get(hold.node_id)):
                fleet = fleet.replacing(node.releasing(hold.claim(node.policy)))
        return fleet

    def node(self, node_id: int) -> Node | None:
        return self._edited.get(node_id) or self._fleet.get(node_id)

    def policy_for(self, node_id: int) -> NodePolicy:
        return self.policy.for_node(node_id, self.location.id, self.location.name)

    def claim_of(self, hold: Reservation) -> Claim:
        node = self.node(hold.node_id)
        return hold.claim(node.policy if node else self.policy_for(hold.node_id))

    def add(self, hold: Reservation) -> None:
        self.holds[hold.id] = hold
        self._count(hold, Node.holding, +1)
        if hold.at_risk:
            self.at_risk.add(hold.id)
        if hold.expires_at:
            self._next_deadline = min(self._next_deadline, hold.expires_at)

    def discard(self, reservation_id: str) -> None:
        if hold := self.holds.pop(reservation_id, None):
            self._count(hold, Node.releasing, -1)
            self.at_risk.discard(hold.id)

    def load(self, machines: Iterable[Machine], *, instead_of: Collection[int] = ()) -> None:
        """Take in nodes that were read from the mirror; those not found there have left."""
        nodes = {machine.id: Node.of(machine, self.policy_for(machine.id)) for machine in machines}
        for hold in self.holds.values():
            if node := nodes.get(hold.node_id):
                nodes[node.id] = node.holding(hold.claim(node.policy))
        if nodes.keys() == set(instead_of) and all(map(self.node, nodes)):
            self._edited.update(nodes)
        else:
            staying = (node for node in self.fleet if node.id not in instead_of)
            self._fleet = Fleet([*staying, *nodes.values()], self._fleet.strategy)
        if any(map(self._deadlines_of, nodes.values())):
            self._next_deadline = AT_ONCE

    def add_failure(self, node_id: int, at: datetime) -> None:
        if node := self.node(node_id):
            health = replace(node.health, failures=(*node.health.failures, at))
            self._edited[node_id] = replace(node, health=health)
            self._next_deadline = AT_ONCE

    def advance(self, now: datetime) -> list[Reservation]:
        """Let time pass for the nodes, and return the holds that have lapsed."""
        if now < self._next_deadline:
            return []
        deadlines = [hold.expires_at for hold in self.holds.values() if hold.expires_at]
        for node in self.fleet:
            deadlines += (own := self._deadlines_of(node))
            if own and min(own) <= now:
                since = node.machine.unreconciled_since
                stale = since is not None and since + self._max_staleness <= now
                health = node.health.at(now, self._circuit_window)
                self._edited[node.id] = replace(node, stale=stale, health=health)
        self._next_deadline = min((at for at in deadlines if at > now), default=NEVER)
        return [hold for hold in self.holds.values() if hold.has_lapsed(now)]

    def at(self, now: datetime) -> "LocationView":
        """This view for a reader, who cannot record expiry but must not count what has expired."""
        view = self._advanced or self
        if now >= view._next_deadline:
            view = self._advanced = view.copy()
            for hold in view.advance(now):
                view.discard(hold.id)
        return view

    def _deadlines_of(self, node: Node) -> list[datetime]:
        deadlines = node.health.deadlines(self._circuit_window)
        if node.machine.unreconciled_since and not node.stale:
            deadlines.append(node.machine.unreconciled_since + self._max_staleness)
        return deadlines

    def _count(self, hold: Reservation, change: Callable[[Node, Claim], Node], step: int) -> None:
        if node := self.node(hold.node_id):
            self._edited[node.id] = change(node, hold.claim(node.policy))
        if hold.customer and hold.status is Status.PENDING:
            buyer = hold.client, hold.customer
            self.pending_by_customer[buyer] += step
            if not self.pending_by_customer[buyer]:
                del self.pending_by_customer[buyer]
