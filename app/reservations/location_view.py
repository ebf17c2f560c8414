"""One location's nodes and the claims on them, in memory, as of one version.

Every question about room is answered from a view, so a view must be cheap to share and to change.
One that others can see is never changed: a writer takes a `copy`, changes that, and publishes it
after its commit. The maps are persistent, so a copy shares them and costs the same however many
holds there are. Changed nodes are kept aside until somebody asks for the `fleet`, so that a batch
of changes rebuilds its arrays once.

Time changes a view too: claims lapse, failures age out, and a node that cannot be re-read goes
stale. Writers `advance` a view and record what lapsed; readers use `at`. Whatever may leave a node
with more room is noted in the view's `line`.
"""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from rpds import HashTrieMap, HashTrieSet

from app.inventory.locations import Location
from app.placement.fleet import Fleet
from app.placement.health import Health
from app.placement.node import MirroredNode, Node, Usage
from app.placement.policy import NodePolicy, Policy
from app.policy.plugins import strategy_for
from app.reservations.claims import Claim, overlapping
from app.reservations.deadlines import NEVER, Deadlines
from app.reservations.line import Line
from app.reservations.model import Reservation, Status

EARLIEST = datetime.min.replace(tzinfo=UTC)
_NO_IDS: "HashTrieSet[str]" = HashTrieSet()


class LocationView:
    def __init__(self, location: Location, policy: Policy, max_staleness: float) -> None:
        self.location = location
        self.policy = policy
        self.holds: HashTrieMap[str, Reservation] = HashTrieMap()  # in no order
        self._hold_ids_on: HashTrieMap[int, HashTrieSet[str]] = HashTrieMap()  # by node
        # Also those on other locations' nodes that share an address with one here, for their ports.
        self.claims: HashTrieMap[str, Claim] = HashTrieMap()  # by owner
        # The owners of the claims that name a subject, by that subject.
        self._owners_for: HashTrieMap[str, tuple[str, ...]] = HashTrieMap()
        self.at_risk: set[str] = set()
        self.line = Line()
        # Those that wait count too.
        self.pending_by_customer: HashTrieMap[tuple[str, str], int] = HashTrieMap()
        self.pending_memory = 0
        self._max_staleness = timedelta(seconds=max_staleness)
        self._fleet = Fleet(strategy=strategy_for(policy, location.id, location.name))
        self._circuit_window = timedelta(seconds=self._fleet.strategy.policy.circuit.window_seconds)
        self._edited: dict[int, Node] = {}  # not yet in `_fleet`
        self._deadlines = Deadlines()
        self._next_ageing = NEVER  # no later than the next change that time makes to a node
        self._advanced: LocationView | None = None

    def copy(self) -> "LocationView":
        view = copy.copy(self)
        view.at_risk, view.line = self.at_risk.copy(), self.line.copy()
        view._edited, view._advanced = self._edited.copy(), None
        return view

    @property
    def fleet(self) -> Fleet:
        if self._edited:
            self._fleet, self._edited = self._fleet.replacing(*self._edited.values()), {}
        return self._fleet

    def fleet_without(self, *subjects: str) -> Fleet:
        """The fleet with all claims for these counted as free, so that none competes with itself.

        A reservation's id stands for the subject of its claim.
        """
        fleet = self.fleet
        for name in subjects:
            own = self.claims.get(name)
            # A sold server's dedicated IP is nobody's to give up.
            claims = [
                c for c in self.claims_for((own and own.subject) or name) if c.size is not None
            ]
            for node_id in {claim.node_id for claim in claims}:
                for usage in self._together(claims, node_id):
                    fleet = fleet.releasing(node_id, usage)
        return fleet

    def holds_on(self, *node_ids: int) -> list[Reservation]:
        """In no order. It costs nothing for the holds on other nodes."""
        on_each = (self._hold_ids_on.get(node_id, _NO_IDS) for node_id in node_ids)
        return [self.holds[hold_id] for hold_ids in on_each for hold_id in hold_ids]

    def claims_for(self, subject: str) -> list[Claim]:
        owners = subject, *self._owners_for.get(subject, ())
        return list(filter(None, map(self.claims.get, owners)))

    def has_call(self, hold: Reservation) -> bool:
        """Whether the gateway has asked the panel for this hold's server, and it is unsettled."""
        return hold.id in self._owners_for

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

    def reservation(self, reservation_id: str) -> Reservation | None:
        """One that has room here, or is in line for it."""
        return self.holds.get(reservation_id) or self.line.entries.get(reservation_id)

    def add(self, hold: Reservation) -> bool:
        """Take in a reservation if it keeps room here or is in line here. Returns whether so."""
        is_here = hold.location_id == self.location.id
        if joins := is_here and hold.in_line_since is not None:
            self.line.add(hold)
            self._count_waiting(hold, +1)
        if not (hold.occupies and self.counts(hold)):
            return joins
        usage = self.add_claim(hold.claim)
        if is_here:
            self.holds = self.holds.insert(hold.id, hold)
            ids = self._hold_ids_on.get(hold.node_id, _NO_IDS).insert(hold.id)
            self._hold_ids_on = self._hold_ids_on.insert(hold.node_id, ids)
            if hold.at_risk:
                self.at_risk.add(hold.id)
            self._count_pending(hold, usage, +1)
        return True

    def add_claim(self, claim: Claim) -> Usage:
        usage = self._count(claim, +1)
        self.claims = self.claims.insert(claim.owner, claim)
        if claim.subject:
            owners = *self._owners_for.get(claim.subject, ()), claim.owner
            self._owners_for = self._owners_for.insert(claim.subject, owners)
        if claim.expires_at:
            self._deadlines = self._deadlines.adding(claim.owner, claim.expires_at)
        return usage

    def discard(self, owner: str) -> bool:
        """Stop counting a claim, and forget its reservation. Returns whether either was here."""
        if entry := self.line.discard(owner):
            self._count_waiting(entry, -1)
        if (claim := self.claims.get(owner)) is None:
            return entry is not None
        self.claims = self.claims.remove(owner)
        if claim.expires_at:
            self._deadlines = self._deadlines.removing(owner, claim.expires_at)
        self.line.note_freed([claim.node_id, *self.twins.get(claim.node_id, ())])
        if subject := claim.subject:
            index, rest = self._owners_for, tuple({*self._owners_for[subject]} - {owner})
            self._owners_for = index.insert(subject, rest) if rest else index.remove(subject)
        usage = self._count(claim, -1)
        if hold := self.holds.get(owner):
            self.holds = self.holds.remove(owner)
            ids = self._hold_ids_on[hold.node_id].remove(owner)
            self._hold_ids_on = self._hold_ids_on.insert(hold.node_id, ids)
            self.at_risk.discard(owner)
            self._count_pending(hold, usage, -1)
        return True

    def load(self, read: Iterable[MirroredNode], *, instead_of: Collection[int] = ()) -> None:
        """Take in nodes that were read from the mirror; those not found there have left."""
        nodes, uncounted = {}, {}
        for mirrored in read:
            node, earlier = Node.of(mirrored, self.policy_for(mirrored.id)), self.node(mirrored.id)
            if counted := earlier and node.with_claims_of(earlier):
                nodes[node.id] = counted
            else:
                uncounted[node.id] = node
        if uncounted:
            nodes |= self._with_claims(uncounted)
        if nodes.keys() == set(instead_of) and all(map(self.node, nodes)):
            self._edited.update(nodes)
        else:
            staying = (node for node in self.fleet if node.id not in instead_of)
            self._fleet = Fleet([*staying, *nodes.values()], self._fleet.strategy)
        self.line.note_freed(nodes)
        if any(map(self._deadlines_of, nodes.values())):
            self._next_ageing = EARLIEST

    def set_health(self, node: Node, health: Health) -> None:
        self._edited[node.id] = node._replace(health=health)
        self._next_ageing = EARLIEST

    def advance(self, now: datetime) -> list[str]:
        """Let time pass for the nodes, and return the owners whose deadlines have come."""
        if now >= self._next_ageing:
            self._age_nodes(now)
        lapsed, self._deadlines = self._deadlines.passing(now)
        return lapsed

    def at(self, now: datetime) -> "LocationView":
        """This view for a reader, who cannot record expiry but must not count what has expired."""
        view = self._advanced or self
        if now >= min(view._next_ageing, view._deadlines.quiet_until):
            view = self._advanced = view.copy()
            for owner in view.advance(now):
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
                self.line.note_freed([node.id])  # A plug-in may have judged its health.
        self._next_ageing = min((at for at in deadlines if at > now), default=NEVER)

    def _deadlines_of(self, node: Node) -> list[datetime]:
        deadlines = node.health.deadlines(self._circuit_window)
        if node.mirrored.unreconciled_since and not node.stale:
            deadlines.append(node.mirrored.unreconciled_since + self._max_staleness)
        return deadlines

    def _usage(self, claim: Claim) -> Usage:
        node = self.node(claim.node_id)
        return claim.usage(node.policy if node else self.policy_for(claim.node_id))

    def _together(self, claims: Iterable[Claim], node_id: int) -> list[Usage]:
        """What those of one subject's claims that are on this node take from it."""
        there = [claim for claim in claims if claim.node_id == node_id]
        node = self.node(node_id)
        return overlapping(there, node.policy if node else self.policy_for(node_id))

    def _with_claims(self, nodes: dict[int, Node]) -> dict[int, Node]:
        """Count the claims on these nodes, and on their twins. It takes a pass over all claims."""
        twins_of = defaultdict(list)
        for node in nodes.values():
            for twin_id in node.ports.twin_ids:
                twins_of[twin_id].append(node.id)
        groups = defaultdict(list)
        for claim in self.claims.values():
            if claim.node_id in nodes or claim.node_id in twins_of:
                groups[claim.subject or claim.owner, claim.node_id].append(claim)
        for (_, node_id), claims in groups.items():
            for usage in self._together(claims, node_id):
                if node_id in nodes and claims[0].location_id == self.location.id:
                    nodes[node_id] = nodes[node_id].holding(usage)
                for twin in map(nodes.__getitem__, twins_of.get(node_id, ())):
                    ports = twin.ports.held_on(node_id, usage.allocations, usage.dedicated_ip, +1)
                    nodes[twin.id] = twin._replace(ports=ports)
        return nodes

    def _count(self, claim: Claim, step: int) -> Usage:
        """Count a claim that is not among `claims` (`step` 1), or cease to (-1)."""
        usage = self._usage(claim)
        if not claim.subject and claim.owner not in self._owners_for:  # as for nearly every hold
            self._charge(claim, [usage], step)
            return usage
        others = self.claims_for(claim.subject or claim.owner)
        states = (
            self._together(others, claim.node_id),
            self._together([*others, claim], claim.node_id),
        )
        before, after = states[::step]
        self._charge(claim, before, -1)
        self._charge(claim, after, +1)
        return usage

    def _charge(self, claim: Claim, usages: Iterable[Usage], step: int) -> None:
        is_own = claim.location_id == self.location.id
        for usage in usages:
            for node in self._fleet.counting(claim.node_id, usage, step, self.node):
                if is_own or node.id != claim.node_id:  # or its node moved here, and it will follow
                    self._edited[node.id] = node

    def _count_pending(self, hold: Reservation, usage: Usage, step: int) -> None:
        if hold.status is Status.PENDING:
            self.pending_memory += step * usage.size.memory
            self._count_for_customer(hold, step)

    def _count_waiting(self, hold: Reservation, step: int) -> None:
        if hold.status is Status.WAITING and hold.expires_at:
            change = self._deadlines.adding if step > 0 else self._deadlines.removing
            self._deadlines = change(hold.id, hold.expires_at)
            self._count_for_customer(hold, step)

    def _count_for_customer(self, hold: Reservation, step: int) -> None:
        if hold.customer:
            buyer, counts = (hold.client, hold.customer), self.pending_by_customer
            count = counts.get(buyer, 0) + step
            self.pending_by_customer = (
                counts.insert(buyer, count) if count else counts.remove(buyer)
            )
