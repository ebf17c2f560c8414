"""A unit of work: what one transaction has read, and what it has decided so far.

Everything that its commands need is fetched first. They then decide against it without any I/O,
each seeing what the ones before it did, and all their changes are written together at the end.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import Inserts
from app.db.tables import claims, events, held_ports, idempotency_keys, node_failures, reservations
from app.errors import NoCapacity, ReservationNotFound
from app.events import feed
from app.inventory.freshness import Freshness
from app.inventory.health import forget_witnessed_failures
from app.inventory.locations import Touched, new_version
from app.keys.roles import Caller
from app.placement.policy import NodePolicy
from app.placement.sizes import Size
from app.plans.refusals import RefusedPlan, count_plan_refusals
from app.reservations import claim_storage, storage
from app.reservations.changes import changes
from app.reservations.claims import Claim
from app.reservations.idempotency import Attempt, Receipt
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, Risk, oldest_first, risk_to
from app.reservations.prefetch import NeedsLocation, Prefetched
from app.reservations.refusal_counts import Refused, count_refusals, refused_plan
from app.reservations.refused_upgrades import note_refused
from app.times import rfc3339

SYSTEM = "roost"  # the actor of what no client asked for
_CHANCE = Random()
_CURED_BY_ROOM = Risk.NODE_OVERFULL, Risk.PORTS_LOST


class UnitOfWork:
    def __init__(self, views: Iterable[LocationView], freshness: Freshness) -> None:
        self.views = {view.location.id: view for view in views}
        self.freshness = freshness
        self.now = freshness.now
        self.prefetched = Prefetched(self.now)
        self.random = _CHANCE
        self.sold: Counter[str] = Counter()  # by location, for the metrics
        self.turns_taken = 0  # by those in line
        # Still to be written:
        self._new: set[str] = set()
        self._decisions: dict[str, dict[str, Any]] = {}
        self._new_receipts: list[Receipt] = []
        self.refused: Counter[Refused] = Counter()
        self.refused_upgrades: dict[int, Size] = {}  # the totals, by server
        self._refused_plans: Counter[RefusedPlan] = Counter()
        self._failures: list[dict[str, Any]] = []
        self._working_nodes: set[int] = set()
        self._events: list[feed.Event] = []
        self._touched: dict[str, Touched] = defaultdict(Touched)
        self._claims: dict[str, Claim | None] = {}  # None: dropped
        self._stored_claims: set[str] = set()  # those of `_claims` that already have a row
        self._relieved: set[int] = set()  # the nodes where something has been let go

        self.expired_count = 0
        for view in self.views.values():
            for owner in view.advance(self.now):
                if hold := view.reservation(owner):
                    self.expired_count += 1
                    self.save(hold.as_of(self.now), "expired", SYSTEM)
                elif (claim := view.claims.get(owner)) and claim.location_id == view.location.id:
                    self.drop_claim(owner)
        self._end_cured_risks()

    def view(self, location_id: str) -> LocationView:
        if location_id not in self.views:
            raise NeedsLocation(location_id)
        return self.views[location_id]

    def require_locked(self, location_id: str) -> None:
        """Unless this location is locked, have the command run again with it locked too."""
        if location_id not in self.views:
            raise NeedsLocation(location_id)

    def policy_of(self, placed: Reservation | Claim) -> NodePolicy:
        """The policy of the node that a hold or a claim is on."""
        return self.view(placed.location_id).policy_for(placed.node_id)

    def reservation(self, reservation_id: str, caller: Caller) -> Reservation:
        """A reservation that the caller may change, with its location locked."""
        hold = self.prefetched.reservations.get(reservation_id)
        if hold is None or caller.confined_to not in (None, hold.client):
            raise ReservationNotFound(f"There is no reservation {reservation_id!r}.")
        self.require_locked(hold.location_id)
        return hold

    # What follows is committed even if the command goes on to refuse, so it checks first.

    def create(self, hold: Reservation, decision: dict[str, Any] | None = None) -> Reservation:
        self._new.add(hold.id)
        return self.save(hold, "created", hold.client, decision=decision)

    def save(
        self,
        hold: Reservation,
        event: str | None,
        actor: str,
        *,
        decision: dict[str, Any] | None = None,
        **details: object,
    ) -> Reservation:
        """Make this the reservation's new state, and return it with its risk brought up to date."""
        self.require_locked(hold.location_id)
        earlier = self.prefetched.reservations.get(hold.id) or self._as_counted(hold)
        if earlier:  # The location that it leaves must stop counting it.
            self.require_locked(earlier.location_id)
        if hold.is_sold and (not earlier.is_sold if earlier else hold.id in self._new):
            self.sold[hold.ordered_location_id] += 1
        if event and earlier and (changed := changes(earlier, hold)):
            details["changes"] = changed
        before = self._put(hold)
        if decision:
            self._decisions[hold.id] = decision
        hold = self._assess(hold, event, actor, details)
        if before:
            self._relieved.add(before.node_id)
        return hold

    def put_claim(self, claim: Claim) -> None:
        """Store a claim that is no hold's, in place of any that has the same owner."""
        self.require_locked(claim.location_id)
        self._replace_claim(claim.owner, claim)

    def drop_claim(self, owner: str) -> None:
        self._replace_claim(owner, None)

    def _replace_claim(self, owner: str, claim: Claim | None) -> None:
        counted = (view.claims.get(owner) for view in self.views.values())
        if before := next(filter(None, counted), None) or self.prefetched.claims.get(owner):
            self.require_locked(before.location_id)
            if owner not in self._claims:
                self._stored_claims.add(owner)
        self._discard(owner)
        for view in self.views.values():
            if claim and view.counts(claim):
                view.add_claim(claim)
                self._touched[view.location.id].owners.add(owner)
        self._claims[owner] = claim
        self.prefetched.note_claim(owner, claim)
        if before:
            self._relieved.add(before.node_id)

    def _end_cured_risks(self) -> None:
        """Look again at the holds at risk where something was let go: once, however much was."""
        relieved, self._relieved = self._relieved, set()
        for view in self.views.values():
            if relieved and view.at_risk:
                near = relieved.union(*(view.twins.get(node_id, ()) for node_id in relieved))
                curable = [key for key in view.at_risk if view.holds[key].at_risk in _CURED_BY_ROOM]
                self.reassess(view, near, only=curable)

    def vacate(self, reservation_ids: Iterable[str]) -> None:
        """Take holds out of their views, so that they can be saved into one another's places."""
        for reservation_id in reservation_ids:
            self._discard(reservation_id)

    def remember(self, attempt: Attempt, holds: Iterable[Reservation]) -> None:
        receipt = self.prefetched.receipts[attempt.slot] = Receipt(
            attempt, [hold.id for hold in holds]
        )
        self._new_receipts.append(receipt)

    @contextmanager
    def counting_refusal(
        self, location_id: str, memory: int, items: Sequence[Reservation] = ()
    ) -> Iterator[None]:
        """A sale that finds no room in this block is counted, for the statistics."""
        try:
            yield
        except NoCapacity as refusal:
            self.refused[Refused.for_lack_of_room(refusal, location_id, memory)] += 1
            self._refused_plans.update(refused_plan(refusal, items))
            raise

    def count_failure(self, on: Reservation | Claim) -> None:
        """Note that a node failed to create a server: by a shop's word, or in a gateway call."""
        view, witnessed = self.view(on.location_id), isinstance(on, Claim)
        if node := view.node(on.node_id):
            view.set_health(node, node.health.failing(self.now, witnessed=witnessed))
        self._touched[on.location_id].node_ids.add(on.node_id)
        self._failures.append({"node_id": on.node_id, "at": self.now, "witnessed": witnessed})

    def note_working(self, node_id: int) -> None:
        """A locked node has been seen to work, so the failures that the gateway saw are over."""
        for view in self.views.values():
            if (node := view.node(node_id)) and node.health.witnessed_failures:
                view.set_health(node, replace(node.health, witnessed_failures=0))
                self._touched[view.location.id].node_ids.add(node_id)
                self._working_nodes.add(node_id)

    def reassess(
        self,
        view: LocationView,
        node_ids: Collection[int] | None,
        only: Collection[str] | None = None,
    ) -> None:
        """Bring `at_risk` up to date for the holds on these nodes, or on all."""
        holds: Iterable[Reservation]
        if only is not None:
            named = map(view.holds.__getitem__, only)
            holds = (hold for hold in named if node_ids is None or hold.node_id in node_ids)
        else:
            holds = view.holds.values() if node_ids is None else view.holds_on(*node_ids)
        for hold in oldest_first(holds):
            self._assess(hold, None, SYSTEM, {})

    def _assess(
        self, hold: Reservation, event: str | None, actor: str, details: dict[str, object]
    ) -> Reservation:
        earlier_risk = hold.at_risk
        view = self.views[hold.location_id]
        risk = risk_to(hold, view.node(hold.node_id) if hold.is_live else None)
        if risk is Risk.PORTS_LOST and view.has_call(hold):
            risk = earlier_risk  # Its own server may be what has taken them.
        if risk != earlier_risk:
            hold = replace(hold, at_risk=risk)
            self._put(hold)
        if event:
            self._record(event, actor, hold, details)
        if risk and risk != earlier_risk:
            self._record("at_risk", SYSTEM, hold, {})
        elif earlier_risk and not risk and not event:
            self._record("changed", SYSTEM, hold, {"no_longer_at_risk": earlier_risk})
        return hold

    def _as_counted(self, hold: Reservation) -> Reservation | None:
        return next(filter(None, (view.reservation(hold.id) for view in self.views.values())), None)

    def _discard(self, reservation_id: str) -> Reservation | None:
        before = None
        for view in self.views.values():
            before = before or view.holds.get(reservation_id)
            if view.discard(reservation_id):
                self._touched[view.location.id].owners.add(reservation_id)
        return before

    def _put(self, hold: Reservation) -> Reservation | None:
        before = self._discard(hold.id)
        for view in self.views.values():
            if view.add(hold):
                self._touched[view.location.id].owners.add(hold.id)
        self.prefetched.note(hold)
        return before

    def _record(
        self, event: str, actor: str, hold: Reservation, details: dict[str, object]
    ) -> None:
        state = {
            "client": hold.client,
            "kind": hold.kind,
            "status": hold.status,
            "location_id": hold.location_id,
            "node_id": hold.node_id or None,
            **hold.size._asdict(),
            "external_id": hold.external_id,
            "customer": hold.customer,
            "plan": hold.plan,
            "server_id": hold.server_id,
            "at_risk": hold.at_risk,
            "expires_at": hold.expires_at and rfc3339(hold.expires_at),
        }
        self._events.append(
            feed.Event(f"reservation.{event}", self.now, actor, hold.id, state | details)
        )

    async def write(self, connection: AsyncConnection) -> None:
        self._end_cured_risks()
        saved, now = self.prefetched.saved.values(), self.now
        changed = [hold for hold in saved if hold.id not in self._new]
        await storage.update_rows(connection, changed, self._decisions, now)
        await claim_storage.delete_claims(connection, self._stored_claims)
        await forget_witnessed_failures(connection, self._working_nodes)
        await count_refusals(connection, self.refused, now)
        await note_refused(connection, self.refused_upgrades, now)
        await count_plan_refusals(connection, self._refused_plans, now)

        new, inserts = [hold for hold in saved if hold.id in self._new], Inserts()
        inserts.add(reservations, storage.new_rows(new, self._decisions, now))
        inserts.add(held_ports, storage.port_rows(saved))
        inserts.add(claims, map(claim_storage.to_row, filter(None, self._claims.values())))
        inserts.add(idempotency_keys, (receipt.to_row(now) for receipt in self._new_receipts))
        inserts.add(events, (event.to_row() for event in self._events))
        inserts.add(node_failures, self._failures)
        for location_id, touched in self._touched.items():
            view = self.views[location_id]
            version = await new_version(connection, location_id, touched, along_with=inserts)
            view.location = replace(view.location, version=version)
        await inserts.write(connection)
