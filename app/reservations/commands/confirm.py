"""Confirming: somebody has paid.

The payment is recorded whatever the answer. A `confirm` that is refused leaves a shortfall, which
keeps the external id that it brought, raises an alert and is never pruned. If it lacks only room,
or fresh figures, it joins the line (`line_turn.py`).
"""

from dataclasses import dataclass, replace

from app.errors import (
    ExternalIdInUse,
    InvalidRequest,
    InvalidState,
    NoCapacity,
    PanelUnavailable,
    Refusal,
)
from app.inventory.queries import LocatedServer
from app.reservations.commands.base import (
    ChangeCommand,
    ForPaidOrder,
    breaks_a_rule,
    placed_again,
    renames,
    server_for,
)
from app.reservations.commands.checks import require_own_external_id
from app.reservations.commands.upgrade import require_room_to_grow
from app.reservations.handover import following, fulfil, fulfil_if_grown
from app.reservations.model import Kind, Reservation, Risk, Shortfall, Status
from app.reservations.prefetch import Needs
from app.reservations.refusal_counts import causes_of
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


class _Unconfirmable(InvalidState):
    def __init__(self, why: Shortfall, detail: str) -> None:
        super().__init__(detail)
        self.why = why


@dataclass(frozen=True)
class Confirm(ChangeCommand, ForPaidOrder):
    external_id: str | None = None

    def declare(self, needs: Needs) -> None:
        super().declare(needs)
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        paid, found = hold.paid(work.now), None
        if renames(hold, self.external_id):
            paid = replace(paid, external_id=self.external_id)
        if hold.kind is Kind.CREATE and hold.status is not Status.FULFILLED:
            found, mismatched = server_for(work, hold, paid, has_room=hold.is_live)
            paid = replace(paid, mismatched_server_id=mismatched)
        elif hold.status is Status.EXPIRED and (
            now := work.prefetched.server(hold.present_server_id)
        ):
            paid = following(paid, now)
        try:
            return self._confirm(work, hold, paid, found)
        except (_Unconfirmable, ExternalIdInUse, NoCapacity, PanelUnavailable) as refusal:
            if self._is_news(hold) and found:  # It was cancelled, but the buyer has a server.
                work.save(paid, "changed", self.caller.client)
            elif self._is_news(hold):
                self._record_shortfall(work, hold, paid, refusal)
            raise

    def _confirm(
        self, work: UnitOfWork, hold: Reservation, paid: Reservation, found: LocatedServer | None
    ) -> Reservation:
        if hold.status is Status.CANCELLED:
            detail = "The reservation was cancelled. Make a new one."
            raise _Unconfirmable(Shortfall.CANCELLED, detail)
        if paid.external_id is None and hold.kind is Kind.CREATE:
            reason = "is needed, now or earlier, to recognise the server when it appears"
            raise InvalidRequest({"external_id": reason})
        if _names_another_order(work, hold, paid):
            detail = f"The reservation is already {hold.status} under another external_id."
            raise _Unconfirmable(Shortfall.FULFILLED_UNDER_ANOTHER_ID, detail)

        paid = replace(paid.without_shortfall(), confirmed_at=hold.confirmed_at or work.now)
        if hold.status is Status.FULFILLED:  # If the server now vanishes, it comes back confirmed.
            return self._save(work, hold, paid)
        paid = paid.confirmed(work.now)
        if hold.kind is Kind.UPGRADE:
            return self._confirm_upgrade(work, hold, paid)
        if found:
            return fulfil(work, paid, found, self.caller.client, after="confirmed")
        return self._confirm_creation(work, hold, paid)

    def _confirm_creation(
        self, work: UnitOfWork, hold: Reservation, paid: Reservation
    ) -> Reservation:
        require_own_external_id(work, hold, paid)
        # While the panel is out, a payment is still taken down; the hold stays flagged.
        lost_its_node = hold.at_risk is Risk.NODE_GONE and not work.freshness.stale
        needs_room = not hold.is_live or lost_its_node or (hold.in_line_since and not hold.can_wait)
        if needs_room or breaks_a_rule(work, hold, paid):
            paid, decision = placed_again(work, paid)
            moved = hold.status is Status.CONFIRMED and not hold.shortfall
            return work.save(
                paid,
                "moved" if moved else "confirmed",
                self.caller.client,
                decision=decision,
                from_node_id=hold.node_id or None,
            )
        if paid.is_stranded:
            paid = paid.in_line(hold.in_line_since or work.now)
        return self._save(work, hold, paid)

    def _confirm_upgrade(
        self, work: UnitOfWork, hold: Reservation, paid: Reservation
    ) -> Reservation:
        if hold.status is Status.EXPIRED:
            found = work.prefetched.server(hold.present_server_id)
            if found is None:
                raise _Unconfirmable(Shortfall.SERVER_GONE, "The server has been deleted.")
            if work.prefetched.upgrade_of(found.server.id):
                detail = "The server has another live upgrade."
                raise _Unconfirmable(Shortfall.ANOTHER_UPGRADE, detail)
            require_room_to_grow(work, paid)
        return fulfil_if_grown(work, self._save(work, hold, paid))

    def _save(self, work: UnitOfWork, hold: Reservation, paid: Reservation) -> Reservation:
        return hold if paid == hold else work.save(paid, "confirmed", self.caller.client)

    def _is_news(self, hold: Reservation) -> bool:
        """Whether a refusal matters: it is the first payment, or a retry for an open order."""
        same_order = hold.external_id is None or not renames(hold, self.external_id)
        is_open = hold.status not in (Status.FULFILLED, Status.CANCELLED)
        return hold.paid_at is None or (is_open and same_order)

    def _record_shortfall(
        self, work: UnitOfWork, hold: Reservation, paid: Reservation, refusal: Refusal
    ) -> None:
        why = refusal.why if isinstance(refusal, _Unconfirmable) else Shortfall(refusal.code)
        if (short := paid.falling_short(why, work.now)) != hold:
            limited_by = refusal.members.get("limited_by", [])
            details = {"reason": why, "limited_by": limited_by, "causes": causes_of(refusal)}
            work.save(short, "shortfall", self.caller.client, decision=None, **details)


def _names_another_order(work: UnitOfWork, hold: Reservation, paid: Reservation) -> bool:
    """Whether the payment's id must be a mistake, and not the hold's first or a correction."""
    if hold.shortfall is Shortfall.FULFILLED_UNDER_ANOTHER_ID:
        found = work.prefetched.server(hold.present_server_id)
        return found is None or found.server.external_key != paid.external_key
    needs_correcting = hold.is_live and (hold.shortfall or hold.mismatched_server_id)
    settled = hold.status in (Status.CONFIRMED, Status.FULFILLED) and not needs_correcting
    return settled and hold.external_key not in (None, paid.external_key)
