"""The ledger: what one transaction knows, and what it has decided so far.

It is filled from the database first. Commands then decide against it without any I/O, each seeing
what the ones before it did, and everything is written together at the end.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import or_
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import IS_LIVE, reservations
from app.errors import ReservationNotFound
from app.events import trail
from app.inventory.freshness import Freshness
from app.inventory.locations import Touched, new_version
from app.inventory.machines import Whereabouts, locate_servers
from app.keys.roles import Caller
from app.reservations import storage
from app.reservations.idempotency import Attempt, Receipt, read_receipts, write_receipts
from app.reservations.model import Kind, Reservation
from app.reservations.risk import risk_to
from app.reservations.view import LocationView

SYSTEM = "roost"  # the actor of what no client asked for


class NeedsLocation(Exception):
    """A command reached into a location that is not locked. It is run again with that one too."""

    def __init__(self, location_id: str) -> None:
        self.location_id = location_id


@dataclass(slots=True)
class Needs:
    """What commands will look up, so that it can be fetched for all of them at once."""

    attempts: set[Attempt] = field(default_factory=set)
    reservation_ids: set[str] = field(default_factory=set)
    external_keys: set[str] = field(default_factory=set)
    server_ids: set[int] = field(default_factory=set)


class Ledger:
    def __init__(self, views: Iterable[LocationView], freshness: Freshness) -> None:
        self.views = {view.location.id: view for view in views}
        self.freshness = freshness
        self.now = freshness.now
        self._known: dict[str, Reservation] = {}
        self._servers: list[Whereabouts] = []
        self._receipts: dict[tuple[str, str], Receipt] = {}
        # Still to be written:
        self._saved: dict[str, Reservation] = {}
        self._new: set[str] = set()
        self._decisions: dict[str, dict[str, Any]] = {}
        self._new_receipts: list[Receipt] = []
        self._events: list[trail.Event] = []
        self._touched: dict[str, Touched] = defaultdict(Touched)

        lapsed = [hold for view in self.views.values() for hold in view.advance(self.now)]
        self.expired_count = len(lapsed)
        for hold in lapsed:
            self.save(hold.as_of(self.now), "expired", SYSTEM)

    async def fetch(self, connection: AsyncConnection, needs: Needs) -> None:
        """Fetch what was asked for, and the servers and rival holds that it points to."""
        column = reservations.c
        self._receipts = await read_receipts(connection, needs.attempts)
        replayed = (held for receipt in self._receipts.values() for held in receipt.reservation_ids)
        if ids := {*needs.reservation_ids, *replayed}:
            await self._learn(connection, among(column.id, ids))
        if needs.server_ids:
            await self._learn(connection, among(column.server_id, needs.server_ids))

        asked = [
            hold
            for hold in self._known.values()
            if hold.id in needs.reservation_ids or hold.server_id in needs.server_ids
        ]
        keys = needs.external_keys | {hold.external_key for hold in asked if hold.external_key}
        server_ids = needs.server_ids | {hold.server_id for hold in asked if hold.server_id}
        self._servers = await locate_servers(connection, server_ids, keys)
        if keys or self._servers:
            of_server = among(column.server_id, (found.server.id for found in self._servers))
            await self._learn(connection, IS_LIVE, or_(among(column.external_key, keys), of_server))

    async def _learn(self, connection: AsyncConnection, *where: Any) -> None:
        for hold in await storage.read(connection, *where):
            self._known.setdefault(hold.id, hold)

    # Looking up

    def view(self, location_id: str) -> LocationView:
        if location_id not in self.views:
            raise NeedsLocation(location_id)
        return self.views[location_id]

    def reservation(self, reservation_id: str, caller: Caller) -> Reservation:
        """A reservation that the caller may change, with its location locked."""
        hold = self._known.get(reservation_id)
        if hold is None or caller.confined_to not in (None, hold.client):
            raise ReservationNotFound(f"There is no reservation {reservation_id!r}.")
        self.view(hold.location_id)
        return hold

    def holder_of(self, external_key: str | None) -> Reservation | None:
        """The live hold that is waiting for the server with this external id."""
        return self._live(
            hold
            for hold in self._known.values()
            if external_key and hold.kind is Kind.CREATE and hold.external_key == external_key
        )

    def upgrade_of(self, server_id: int) -> Reservation | None:
        return self._live(self.reservations_of(server_id))

    def reservations_of(self, server_id: int) -> list[Reservation]:
        return [hold for hold in self._known.values() if hold.server_id == server_id]

    def _live(self, holds: Iterable[Reservation]) -> Reservation | None:
        hold = next((hold for hold in holds if hold.is_live), None)
        if hold and hold.has_lapsed(self.now):
            raise NeedsLocation(hold.location_id)  # locking that records the expiry
        return hold

    def server(self, server_id: int | None) -> Whereabouts | None:
        return next((found for found in self._servers if found.server.id == server_id), None)

    def server_named(self, external_key: str | None) -> Whereabouts | None:
        named = (found for found in self._servers if found.server.external_key == external_key)
        return next(named, None) if external_key else None

    def replay(self, attempt: Attempt) -> list[Reservation] | None:
        if (receipt := self._receipts.get(attempt.slot)) is None:
            return None
        return [self._known[held].as_of(self.now) for held in receipt.replay(attempt)]

    # Deciding. A command must raise every refusal before it first calls one of these.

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
        before = self._put(hold)
        if decision:
            self._decisions[hold.id] = decision
        hold = self._assess(hold, event, actor, details)
        if before:  # What it let go of may have saved its neighbours.
            view = self.views[before.location_id]
            self.reassess(view, [before.node_id], only=view.at_risk - {hold.id})
        return hold

    def remember(self, attempt: Attempt, holds: Iterable[Reservation]) -> None:
        receipt = self._receipts[attempt.slot] = Receipt(attempt, [hold.id for hold in holds])
        self._new_receipts.append(receipt)

    def reassess(
        self,
        view: LocationView,
        node_ids: Collection[int] | None,
        only: Collection[str] | None = None,
    ) -> None:
        """Bring `at_risk` up to date for the holds on these nodes, or on all."""
        for reservation_id in list(view.holds if only is None else only):
            hold = view.holds[reservation_id]
            if node_ids is None or hold.node_id in node_ids:
                self._assess(hold, None, SYSTEM, {})

    def _assess(
        self, hold: Reservation, event: str | None, actor: str, details: dict[str, object]
    ) -> Reservation:
        earlier_risk = hold.at_risk
        node = self.views[hold.location_id].node(hold.node_id) if hold.is_live else None
        if (risk := risk_to(hold, node)) != earlier_risk:
            hold = replace(hold, at_risk=risk)
            self._put(hold)
        if event:
            self._record(event, actor, hold, details)
        if risk and risk != earlier_risk:
            self._record("at_risk", SYSTEM, hold, {})
        elif earlier_risk and not risk and not event:
            self._record("changed", SYSTEM, hold, {"no_longer_at_risk": earlier_risk})
        return hold

    def _put(self, hold: Reservation) -> Reservation | None:
        before = None
        for view in self.views.values():
            if hold.id in view.holds:
                before = view.holds[hold.id]
                view.discard(hold.id)
                self._touched[view.location.id].reservation_ids.add(hold.id)
        if hold.occupies:
            self.views[hold.location_id].add(hold)
            self._touched[hold.location_id].reservation_ids.add(hold.id)
        self._known[hold.id] = self._saved[hold.id] = hold
        return before

    def _record(
        self, event: str, actor: str, hold: Reservation, details: dict[str, object]
    ) -> None:
        deadline = hold.expires_at.isoformat() if hold.expires_at else None
        state = {
            "client": hold.client,
            "kind": hold.kind,
            "status": hold.status,
            "location_id": hold.location_id,
            "node_id": hold.node_id,
            **hold.size._asdict(),
            "external_id": hold.external_id,
            "customer": hold.customer,
            "server_id": hold.server_id,
            "at_risk": hold.at_risk,
            "expires_at": deadline and deadline.replace("+00:00", "Z"),
        }
        self._events.append(
            trail.Event(f"reservation.{event}", self.now, actor, hold.id, state | details)
        )

    async def write(self, connection: AsyncConnection) -> None:
        await storage.write(
            connection,
            new=[hold for hold in self._saved.values() if hold.id in self._new],
            changed=[hold for hold in self._saved.values() if hold.id not in self._new],
            decisions=self._decisions,
            now=self.now,
        )
        await write_receipts(connection, self._new_receipts, self.now)
        await trail.record(connection, self._events)
        for location_id, touched in self._touched.items():
            view = self.views[location_id]
            version = await new_version(connection, location_id, touched)
            view.location = replace(view.location, version=version)
