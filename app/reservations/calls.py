"""What the end of a gateway call means for the reservation that it was made for.

While a call is on its way, only its own claim stands for it, and a shop's hold is left as it is.
So a call that the panel refuses has nothing to undo, and nothing that the shop does meanwhile can
free the room of a server that may yet appear.
"""

from app.keys.roles import GATEWAY
from app.reservations.claims import Call, Claim
from app.reservations.handover import fulfil, hand_over
from app.reservations.model import Reservation, Status
from app.reservations.unit_of_work import UnitOfWork


def end_call(work: UnitOfWork, claim: Claim) -> None:
    """Drop the claim of a call whose outcome the mirror now shows, and settle its reservation."""
    call = claim.call
    assert call is not None
    hold = work.prefetched.reservations.get(call.reservation_id or "")
    made = work.prefetched.server(claim.server_id) if call.creates else None
    for each in filter(None, [hold, *work.prefetched.awaiting(call.external_key)]):
        work.view(each.location_id)  # before anything is changed

    work.drop_claim(claim.owner)
    if hold and made and _is_still_for(hold, call):
        fulfil(work, hold, made, GATEWAY, after=_change_to(hold, claim), order=claim)
    elif hold and hold.is_live and hold.client == GATEWAY and not work.prefetched.calls_for(hold):
        work.save(hold.cancelled(), "cancelled", GATEWAY, reason="the panel did not carry it out")
    elif hold and hold.is_live:
        work.reassess(work.view(hold.location_id), [hold.node_id], only=[hold.id])
    if made and call.external_key:
        hand_over(work, call.external_key)


def _is_still_for(hold: Reservation, call: Call) -> bool:
    """Whether the shop has neither cancelled the hold nor given it to another order meanwhile."""
    is_open = hold.status not in (Status.FULFILLED, Status.CANCELLED)
    return is_open and hold.external_key in (call.external_key, None)


def _change_to(hold: Reservation, order: Claim) -> str | None:
    """The event for adjusting a hold to the order that was carried out, if they differ."""
    if not hold.is_live:  # It had no room of its own.
        return "changed" if hold.size != order.size else None
    if hold.node_id != order.node_id:
        return "moved"
    return "changed" if (hold.size, hold.allocations) != (order.size, order.allocations) else None
