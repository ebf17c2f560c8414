"""What every command on an existing reservation has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from app.keys.roles import Caller
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.reservations.matching import Match, match
from app.reservations.model import Reservation, Shortfall
from app.reservations.prefetch import Needs
from app.reservations.transfers import refitting_transfer
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


class ForPaidOrder:
    """Marks a command that comes after the shortfalls in line, but before the waiting holds."""

    __slots__ = ()


@dataclass(frozen=True)
class ChangeCommand(ABC):
    reservation_id: str
    caller: Caller

    def declare(self, needs: Needs) -> None:
        needs.reservation_ids.add(self.reservation_id)

    def apply(self, work: UnitOfWork) -> Reservation:
        hold = work.reservation(self.reservation_id, self.caller)
        with refitting_transfer(work, hold.present_server_id if hold.grows_from else None):
            return self.change(work, hold)

    @abstractmethod
    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation: ...


def server_for(work: UnitOfWork, hold: Reservation, named: Reservation, *, has_room: bool) -> Match:
    """Find the server of a hold that is becoming `named`. It may have come before the id did.

    A hold whose server the gateway is making waits for the panel's answer, which may take it back.
    """
    keeps_its_id = named.external_key == hold.external_key
    if has_room and keeps_its_id and work.view(hold.location_id).has_call(hold):
        return Match(mismatched_server_id=hold.mismatched_server_id)
    return match(work.prefetched, named, has_room=has_room)


def placed_again(
    work: UnitOfWork, hold: Reservation, *, elsewhere: bool = False
) -> tuple[Reservation, dict[str, Any]]:
    """Find the hold room, on the same node and ports if they will do. Also returns why there.

    A node that has already failed to create its server is chosen only if no other fits.
    """
    work.freshness.require_fresh()
    fleet = work.view(hold.ordered_location_id).fleet_without(hold.id)
    constraints = work.prefetched.constraints_for(hold)
    own = None if hold.node_is_gone else hold.node_id
    barred = {own} if own and elsewhere else set()
    filtered = FilterResult(fleet, hold.request, constraints, avoid=barred | hold.failed_node_ids)
    if hold.failed_node_ids and not filtered.fits:
        filtered = FilterResult(fleet, hold.request, constraints, avoid=barred)
    placement = place(filtered, work.random, prefer=own, keep=hold.allocations)
    placed = hold.on(hold.ordered_location_id, placement.node_id, placement.allocations)
    if hold.shortfall is Shortfall.EXTERNAL_ID_IN_USE:
        return replace(placed, in_line_since=None), placement.decision
    return placed.without_shortfall(), placement.decision


def superseded(work: UnitOfWork, client: str, holds: Iterable[Reservation]) -> list[Reservation]:
    """The client's shortfalls among these, whose place in line a new hold for their order ends."""
    found = [hold for hold in holds if hold.client == client and hold.in_line_since]
    for hold in found:
        work.require_locked(hold.location_id)
    return found


def take_out_of_line(work: UnitOfWork, hold: Reservation, actor: str) -> Reservation:
    """Take a shortfall out of the line. Its alert stays until its order has a server."""
    reason = "it left the line, since its order has another hold"
    return work.save(replace(hold, in_line_since=None), "changed", actor, reason=reason)


def breaks_a_rule(work: UnitOfWork, hold: Reservation, renamed: Reservation) -> bool:
    """Whether a new external id puts the hold under a strict rule that its node is against.

    A shortfall's id counts as new, since it was kept without being checked.
    """
    if renamed.external_key == hold.external_key and not hold.shortfall:
        return False
    return not work.prefetched.constraints_for(renamed).permits(hold.node_id)


def renames(hold: Reservation, external_id: str | None) -> bool:
    return external_id is not None and external_key(external_id) != hold.external_key
