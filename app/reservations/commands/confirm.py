"""Confirming: somebody has paid."""

from dataclasses import dataclass, replace

from app.errors import InvalidRequest, InvalidState, NoCapacity
from app.reservations.commands.change import Change, breaks_a_rule, placed_again, renames
from app.reservations.commands.checks import require_own_external_id
from app.reservations.commands.upgrade import require_room_to_grow
from app.reservations.facts import Needs
from app.reservations.handover import following, fulfil, fulfil_if_grown
from app.reservations.ledger import Ledger
from app.reservations.model import Kind, Reservation, Risk, Status
from app.values import external_key


@dataclass(frozen=True)
class Confirm(Change):
    external_id: str | None = None

    def declare(self, needs: Needs) -> None:
        super().declare(needs)
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))

    def disturbs(self, hold: Reservation) -> bool:
        return renames(hold, self.external_id)

    def change(self, ledger: Ledger, hold: Reservation) -> Reservation:
        if hold.status is Status.CANCELLED:
            raise InvalidState("The reservation was cancelled. Make a new one.")
        paid = replace(self._named(hold), confirmed_at=hold.confirmed_at or ledger.now)
        if hold.status is Status.FULFILLED:
            # Worth storing: if the server now vanishes, the hold comes back confirmed.
            return hold if hold.confirmed_at else self._save(ledger, paid)

        paid = replace(paid, status=Status.CONFIRMED, expires_at=None, shortfall_at=None)
        try:
            if hold.kind is Kind.UPGRADE:
                return self._confirm_upgrade(ledger, hold, paid)
            return self._confirm_creation(ledger, hold, paid)
        except NoCapacity as refusal:
            if hold.shortfall_at is None:
                ledger.save(
                    replace(hold, shortfall_at=ledger.now),
                    "shortfall",
                    self.caller.client,
                    external_id=paid.external_id,
                    limited_by=refusal.members["limited_by"],
                )
            raise

    def _named(self, hold: Reservation) -> Reservation:
        if not renames(hold, self.external_id):
            if hold.external_id is None and hold.kind is Kind.CREATE:
                reason = "is needed, now or earlier, to recognise the server when it appears"
                raise InvalidRequest({"external_id": reason})
            return hold
        if hold.external_id and hold.status in (Status.CONFIRMED, Status.FULFILLED):
            raise InvalidState(
                f"The reservation is already {hold.status} as external_id {hold.external_id!r}."
            )
        return replace(hold, external_id=self.external_id)

    def _confirm_creation(
        self, ledger: Ledger, hold: Reservation, paid: Reservation
    ) -> Reservation:
        require_own_external_id(ledger, paid)
        # The server may have come before the id did.
        if found := ledger.facts.server_named(paid.external_key):
            return fulfil(ledger, paid, found, self.caller.client, after="confirmed")
        # While the panel is out, a payment is still taken down; the hold stays flagged.
        homeless = hold.at_risk is Risk.NODE_GONE and not ledger.freshness.stale
        if hold.status is Status.EXPIRED or homeless or breaks_a_rule(ledger, hold, paid):
            paid, decision = placed_again(ledger, paid)
            event = "moved" if hold.status is Status.CONFIRMED else "confirmed"
            return ledger.save(
                paid, event, self.caller.client, decision=decision, from_node_id=hold.node_id
            )
        return hold if hold.status is Status.CONFIRMED else self._save(ledger, paid)

    def _confirm_upgrade(self, ledger: Ledger, hold: Reservation, paid: Reservation) -> Reservation:
        if hold.status is Status.CONFIRMED:
            return hold
        if hold.status is Status.EXPIRED:
            found = ledger.facts.server(hold.server_id)
            if found is None:
                raise InvalidState("The server has been deleted.")
            if ledger.facts.upgrade_of(found.server.id):
                raise InvalidState("The server has another live upgrade.")
            paid = following(paid, found)
            require_room_to_grow(ledger, paid)
        return fulfil_if_grown(ledger, self._save(ledger, paid))

    def _save(self, ledger: Ledger, paid: Reservation) -> Reservation:
        return ledger.save(paid, "confirmed", self.caller.client)
