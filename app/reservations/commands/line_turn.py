"""Joining the line for room, and what happens to a reservation when its turn comes."""

from dataclasses import replace
from datetime import timedelta

from app.errors import InvalidState, TooManyHolds
from app.reservations.commands.base import placed_again, take_out_of_line
from app.reservations.commands.checks import require_no_hoarding
from app.reservations.commands.upgrade import require_room_to_grow
from app.reservations.handover import fulfil_if_grown
from app.reservations.line import LONGEST_LINE
from app.reservations.model import UNPLACED, Kind, Reservation, Shortfall, Status
from app.reservations.unit_of_work import SYSTEM, UnitOfWork

_TICK = timedelta(microseconds=1)


def at_the_back(work: UnitOfWork, hold: Reservation) -> Reservation:
    """The same hold, waiting behind everybody else in the location that it was ordered in."""
    view = work.view(hold.ordered_location_id)
    if hold.id not in view.line.entries and len(view.line) >= LONGEST_LINE:
        raise TooManyHolds(
            f"There is no room, and {LONGEST_LINE:,} are already in line for it. Try again later."
        )
    # A batch shares one reading of the clock, and the clock may be set back.
    since = max(work.now, (view.line.last_joined or work.now - _TICK) + _TICK)
    unplaced = hold.on(view.location.id, UNPLACED, ())
    return replace(unplaced, status=Status.WAITING, in_line_since=since)


def take_turn(work: UnitOfWork, hold: Reservation) -> Reservation:
    """Give one that is in line its room, or raise the refusal that keeps it there."""
    if hold.status is Status.WAITING:
        return _offer(work, hold)
    if hold.kind is Kind.UPGRADE:
        return _grow(work, hold)
    rivals = [each for each in work.prefetched.holders_of(hold.external_key) if each.id != hold.id]
    if any(rival.client == hold.client for rival in rivals) and not hold.is_live:
        # Its order has room already, under another hold.
        return take_out_of_line(work, hold, SYSTEM)
    placed, decision = placed_again(work, hold)
    confirmed = placed.confirmed(work.now).without_shortfall()
    if rivals:  # It was paid for first, so it gets its room. The alert about its id stays.
        confirmed = confirmed.falling_short(Shortfall.EXTERNAL_ID_IN_USE, work.now)
    event = "moved" if hold.can_wait else "confirmed"
    return work.save(confirmed, event, SYSTEM, decision=decision, from_node_id=hold.node_id or None)


def _offer(work: UnitOfWork, hold: Reservation) -> Reservation:
    assert hold.offer_seconds is not None
    placed, decision = placed_again(work, hold)
    offered = replace(
        placed,
        status=Status.PENDING,
        offered_at=work.now,
        expires_at=work.now + timedelta(seconds=hold.offer_seconds),
    )
    require_no_hoarding(work.view(offered.location_id), [offered])
    return work.save(offered, "offered", SYSTEM, decision=decision)


def _grow(work: UnitOfWork, upgrade: Reservation) -> Reservation:
    if work.prefetched.upgrade_of(upgrade.server_id):
        raise InvalidState("The server has another live upgrade.")
    confirmed = upgrade.confirmed(work.now).without_shortfall()
    require_room_to_grow(work, confirmed)
    return fulfil_if_grown(work, work.save(confirmed, "confirmed", SYSTEM))
