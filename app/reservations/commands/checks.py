"""Conditions that several commands share."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from app.errors import Busy, ExternalIdInUse, InvalidState, ReservationExpired, TooManyHolds
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, Shortfall, Status
from app.reservations.unit_of_work import UnitOfWork


def require_live(hold: Reservation) -> None:
    if hold.status is Status.EXPIRED:
        raise ReservationExpired(
            "The hold has expired. Make a new one or, if it has been paid for, confirm it."
        )
    if hold.status is Status.WAITING:
        raise InvalidState("The hold is waiting in line, and has no room yet.")
    if not hold.is_live:
        raise InvalidState(f"The reservation is {hold.status}, and can no longer be changed.")


def require_own_external_id(work: UnitOfWork, hold: Reservation, named: Reservation) -> None:
    """Refuse to let `hold` become `named` while another live hold has that external id.

    Nor can it go to another order while the gateway is making a server in its room.
    """
    if named.external_key != hold.external_key and work.view(hold.location_id).has_call(hold):
        raise Busy("A server is being created under the hold's present external_id. Try again.")
    has_it = hold.is_open and hold.shortfall is not Shortfall.EXTERNAL_ID_IN_USE
    if has_it and named.external_key == hold.external_key:
        return
    rivals = [each for each in work.prefetched.holders_of(named.external_key) if each.id != hold.id]
    if hold.is_live and named.external_key == hold.external_key:
        # Of two that both brought an id in use, the first to ask again once it is free gets it.
        rivals = [each for each in rivals if each.shortfall is not Shortfall.EXTERNAL_ID_IN_USE]
    if rivals:
        raise ExternalIdInUse(f"Another live hold has the external_id {named.external_id!r}.")


def require_no_hoarding(view: LocationView, holds: Sequence[Reservation]) -> None:
    """Judge unpaid holds that are new to the view, or that replace their earlier selves in it."""
    if view.policy.max_pending_percent == 100 and not any(hold.customer for hold in holds):
        return
    holds = [
        hold
        for hold in holds
        if hold.status is Status.WAITING or (hold.can_lapse and any(view.usage_of(hold).size))
    ]
    most = view.policy.max_pending_per_customer
    buyers = Counter(
        (hold.client, hold.customer)
        for hold in holds
        if hold.customer and hold.customer != getattr(view.reservation(hold.id), "customer", None)
    )
    counts = (view.pending_by_customer.get(buyer, 0) + new for buyer, new in buyers.items())
    if most is not None and any(count > most for count in counts):
        raise TooManyHolds(
            f"A customer may have {most} pending or waiting holds in one location. "
            "Confirm or release some."
        )

    percent = view.policy.max_pending_percent
    if percent == 100:  # whatever fits is within it
        return
    replaced = filter(None, (view.holds.get(hold.id) for hold in holds))
    growth = _pending_memory(view, holds) - _pending_memory(view, replaced)
    if growth > max(0, pending_memory_left(view)):
        raise TooManyHolds(
            f"Pending holds may take {percent:g}% of this location's memory. Try again when "
            "some have been confirmed or have expired."
        )


def pending_memory_left(view: LocationView) -> float:
    """How much more the policy lets pending holds take."""
    percent = view.policy.max_pending_percent
    if percent == 100 or (limit := view.fleet.memory_limit) == math.inf:
        return math.inf
    return limit * percent / 100 - view.pending_memory


def _pending_memory(view: LocationView, holds: Iterable[Reservation]) -> int:
    pending = (hold for hold in holds if hold.status is Status.PENDING)
    return sum(view.usage_of(hold).size.memory for hold in pending)
