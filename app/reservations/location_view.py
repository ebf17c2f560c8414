"""One location's nodes and the claims on them, in memory, as of one version.

Every question about room is answered from a view, so a view must be cheap to share and to change.
One that others can see is never changed: a writer takes a `copy`, changes that, and publishes it
after its commit. The maps are persistent, so a copy shares them and costs the same however many
holds there are. Changed nodes are kept aside until somebody asks for the `fleet`, so that a batch
of changes rebuilds its arrays once.

Time changes a view too: claims lapse, failures age out, and a node that cannot be re-read goes
stale. Finding the next deadline takes a pass over all the claims, so one pass lists those of the
next `LOOK_AHEAD` seconds. Writers `advance` a view and record what lapsed; readers use `at`.
"""

import copy
from bisect import bisect_right, insort
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from operator import itemgetter

from rpds import HashTrieMap

from app.inventory.locations import Location
from app.placement.fleet import Fleet
from app.placement.node import MirroredNode, Node, Usage
from app.placement.policy import NodePolicy, Policy
from app.policy.plugins import strategy_for
from app.reservations.claims import Claim
from app.reservations.model import Reservation, Status

EARLIEST = datetime.min.replace(tzinfo=UTC)
NEVER = datetime.max.replace(tzinfo=UTC)
LOOK_AHEAD = timedelta(seconds=10)


class LocationView:
    def __init__(self, location: Location, policy: Policy, max_staleness: float) -> None:
        self.location = location
        self.policy = policy
        self.holds: HashTrieMap[str, Reservation] = HashTrieMap()  # in no order
        # Also those on other locations' nodes that share an address with one here, for their ports.
        self.claims: HashTrieMap[str, Claim] = HashTrieMap()  # by owner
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

    def fleet_without(self, *owners: str) -> Fleet:
        """The fleet with these claims counted as free, so that a buyer never competes with them."""
        fleet = self.fleet
        for claim in filter(None, map(self.claims.get, owners)):
            if claim.size is not None:  # A sold server's dedicated IP is nobody's to give up.
                fleet = fleet.releasing(claim.node_id, self._usage(claim))
        return fleet

    @property
    def twins(self) -> dict[int, list[int]]:
        """For each node, here or elsewhere, the nodes here that share an address with it."""
        return self._fleet.twins

    def counts(self, claim: Claim | Reservation) -> bool:
        """Whether a claim on that node would take anything from this location."""
        return claim.location_id == self.location.id or claim.node_id in self.twins

    def is_surely(self, reference: str) -> bool:
        """Whether a look-up could find no other. An id wins, and a name of digits may be one."""
        named = reference == self.location.name and not reference.isdigit()
        return (named or reference == self.location.id) and len(self._fleet) > 0

    def node(self, node_id: int) -> Node | None:
        return self._edited.get(node_id) or self._fleet.get(node_id)

    def policy_for(self, node_id: int) -> NodePolicy:
        return self.policy.for_node(node_id, self.location.id, self.location.name)

    def usage_of(self, hold: Reservation) -> Usage:
        return self._usage(hold.claim)

    def add(self, hold: Reservation) -> None:
        usage = self.add_claim(hold.claim)
        if hold.location_id == self.location.id:
            self.holds = self.holds.insert(hold.id, hold)
            if hold.at_risk:
                self.at_risk.add(hold.id)
            self._count_pending(hold, usage, +1)

    def add_claim(self, claim: Claim) -> Usage:
        self.claims = self.claims.insert(claim.owner, claim)
        if claim.expires_at and claim.expires_at <= self._horizon:
            insort(self._due, (claim.expires_at, claim.owner))
        return self._count(claim, +1)

    def discard(self, owner: str) -> bool:
        """Stop counting a claim, and forget its reservation. Returns whether it was counted."""
        if (claim := self.claims.get(owner)) is None:
            return False
        self.claims = self.claims.remove(owner)
        usage = self._count(claim, -1)
        if hold := self.holds.get(owner):
            self.holds = self.holds.remove(owner)
            self.at_risk.discard(owner)
            self._count_pending(hold, usage, -1)
        return True

    def load(self, read: Iterable[MirroredNode], *, instead_of: Collection[int] = ()) -> None:
        """Take in nodes that were read from the mirror; those not found there have left."""
        nodes = {each.id: Node.of(each, self.policy_for(each.id)) for each in read}
        for claim in self.claims.values():
            if claim.location_id == self.location.id and (node := nodes.get(claim.node_id)):
                nodes[node.id] = node.holding(claim.usage(node.policy))
        for node in nodes.values():
            if twin_ids := node.ports.twin_ids:
                nodes[node.id] = self._with_ports_claimed_on(twin_ids, node)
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
        return list(filter(None, map(self.holds.get, self._advance(now))))

    def _advance(self, now: datetime) -> list[str]:
        """Returns the owners of the claims that have lapsed."""
        if now >= self._next_ageing:
            self._age_nodes(now)
        self.look_ahead(now)
        count = bisect_right(self._due, now, key=itemgetter(0))
        due, self._due = self._due[:count], self._due[count:]
        # Some have been confirmed, cancelled or extended since they were listed.
        claims = filter(None, map(self.claims.get, dict.fromkeys(owner for _, owner in due)))
        return [claim.owner for claim in claims if claim.expires_at and claim.expires_at <= now]

    def look_ahead(self, now: datetime) -> None:
        """List the deadlines of the next seconds, unless that has been done."""
        if now >= self._horizon:
            self._horizon = horizon = now + LOOK_AHEAD
            deadlines = ((claim.expires_at, claim.owner) for claim in self.claims.values())
            self._due = sorted((at, owner) for at, owner in deadlines if at and at <= horizon)

    def at(self, now: datetime) -> "LocationView":
        """This view for a reader, who cannot record expiry but must not count what has expired."""
        view = self._advanced or self
        if now >= min(view._next_ageing, view._due[0][0] if view._due else view._horizon):
            view = self._advanced = view.copy()
            for owner in view._advance(now):
                view.discard(owner)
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

    def _usage(self, claim: Claim) -> Usage:
        node = self.node(claim.node_id)
        return claim.usage(node.policy if node else self.policy_for(claim.node_id))

    def _with_ports_claimed_on(self, twin_ids: set[int], node: Node) -> Node:
        ports = node.ports
        for claim in self.claims.values():
            if claim.node_id in twin_ids:
                ports = ports.held_on(claim.node_id, claim.allocations, claim.dedicated_ip, +1)
        return node._replace(ports=ports)

    def _count(self, claim: Claim, step: int) -> Usage:
        usage, is_own = self._usage(claim), claim.location_id == self.location.id
        for node in self._fleet.counting(claim.node_id, usage, step, self.node):
            if is_own or node.id != claim.node_id:  # or its node has moved here, and it will follow
                self._edited[node.id] = node
        return usage

    def _count_pending(self, hold: Reservation, usage: Usage, step: int) -> None:
        if hold.status is not Status.PENDING:
            return
        self.pending_memory += step * usage.size.memory
        if hold.customer:
            buyer, counts = (hold.client, hold.customer), self.pending_by_customer
            count = counts.get(buyer, 0) + step
            self.pending_by_customer = (
                counts.insert(buyer, count) if count else counts.remove(buyer)
            )
