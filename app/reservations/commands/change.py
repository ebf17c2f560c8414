"""What every command on an existing reservation has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from app.errors import Busy
from app.keys.roles import Caller
from app.placement.choice import place
from app.placement.survey import Survey
from app.reservations.facts import Needs
from app.reservations.ledger import Ledger
from app.reservations.model import Reservation
from app.values import external_key


class InDoubt(Busy):
    """The outcome of the gateway's call for this hold is not yet known."""


@dataclass(frozen=True)
class Change(ABC):
    reservation_id: str
    caller: Caller

    def declare(self, needs: Needs) -> None:
        needs.reservation_ids.add(self.reservation_id)

    def apply(self, ledger: Ledger) -> Reservation:
        hold = ledger.reservation(self.reservation_id, self.caller)
        if hold.is_live and hold.forwarding and self.disturbs(hold):
            raise InDoubt(
                "The gateway has asked the panel for its server. Try again.", retry_after=5
            )
        return self.change(ledger, hold)

    def disturbs(self, hold: Reservation) -> bool:
        """Whether it could part the hold from a server that the panel may be making for it."""
        return False

    def insisting(self) -> "Change":
        """The command to run once it has waited long enough for that doubt to end."""
        return self

    @abstractmethod
    def change(self, ledger: Ledger, hold: Reservation) -> Reservation: ...


def placed_again(
    ledger: Ledger, hold: Reservation, *, elsewhere: bool = False
) -> tuple[Reservation, dict[str, Any]]:
    """Find the hold room, on the same node and ports if they will do. Also returns why there."""
    ledger.freshness.require_fresh()
    fleet = ledger.view(hold.ordered_location_id).fleet_without(hold.id)
    bounds = ledger.facts.ties([hold]).bounds(0, {})
    survey = Survey(fleet, hold.want, bounds, avoid=hold.node_id if elsewhere else None)
    placement = place(survey, ledger.random, prefer=hold.node_id, keep=hold.allocations)
    placed = replace(
        hold,
        location_id=hold.ordered_location_id,
        node_id=placement.node_id,
        allocations=placement.allocations,
        shortfall_at=None,
    )
    return placed, placement.decision


def breaks_a_rule(ledger: Ledger, hold: Reservation, renamed: Reservation) -> bool:
    """A new external id can make a hold the member of a strict rule that its node is against."""
    if renamed.external_key == hold.external_key:
        return False
    return not ledger.facts.ties([renamed]).bounds(0, {}).permits(hold.node_id)


def renames(hold: Reservation, external_id: str | None) -> bool:
    return external_id is not None and external_key(external_id) != hold.external_key
