"""What the end of a gateway call means for the reservation that it was made for.

While a call is on its way, only its own claim stands for it, and a shop's hold is left as it is.
So a call that the panel refuses has nothing to undo, and nothing that the shop does meanwhile can
free the room of a server that may yet appear.
"""

from app.inventory.queries import LocatedServer
from app.keys.roles import GATEWAY
from app.reservations.claims import Claim, OpenCall, PresentSize
from app.reservations.handover import fulfil, fulfil_if_nearly_grown, hand_over
from app.reservations.model import Reservation, Status
from app.reservations.transfers import refitting_transfer
from app.reservations.unit_of_work import UnitOfWork


def end_create(work: UnitOfWork, claim: Claim, server_id: int | None = None) -> bool:
    """Drop the claim of a create whose outcome the mirror shows. Returns whether it made a server.

    `server_id` is the one that the panel answered with. A hold is adjusted to the order only if
    this call made its server. Any other with its id is matched as if there had been no call.
    """
    call = claim.call
    assert call is not None
    hold = work.prefetched.reservations.get(call.reservation_id or "")
    made = work.prefetched.server(server_id) or _server_as_ordered(work, claim)
    holds = filter(None, [hold, *work.prefetched.awaiting(call.external_key)])
    servers = filter(None, [made, *work.prefetched.servers_named(call.external_key)])
    for location_id in {h.location_id for h in holds} | {s.location_id for s in servers}:
        work.require_locked(location_id or claim.location_id)  # before anything is changed

    work.drop_claim(claim.owner)
    if hold and made and _is_still_for(hold, call):
        fulfil(work, hold, made, GATEWAY, after=_change_to(hold, claim), order=claim)
    if call.external_key:
        hand_over(work, call.external_key)
    _settle_if_unfulfilled(work, call)
    return made is not None


def is_too_soon_to_end(work: UnitOfWork, claim: Claim) -> bool:
    """Whether ending an unanswered create would free held room, though the panel may yet refuse.

    The panel lists a server while it waits for Wings, and deletes it if that fails. The hold then
    comes back, and room that it had given up might have been sold meanwhile.
    """
    call = claim.call
    assert call is not None
    hold = work.prefetched.reservations.get(call.reservation_id or "")
    found = work.prefetched.server(claim.server_id)
    may_vanish = found and found.server.status == "installing" and work.now < call.settle_at
    if not (may_vanish and hold and hold.is_live):
        return False
    policy = work.policy_of(claim)
    is_covered = hold.charge(policy).within(claim._replace(grows_from=None).charge(policy))
    return hold.node_id != claim.node_id or not is_covered


def end_resize(work: UnitOfWork, claim: Claim, grown_from: PresentSize | None = None) -> None:
    """Drop the claim of a resize. `grown_from` is given if the panel accepted it."""
    call = claim.call
    assert call is not None
    if upgrade := work.prefetched.reservations.get(call.reservation_id or ""):
        work.require_locked(upgrade.location_id)
    with refitting_transfer(work, claim.server_id):
        work.drop_claim(claim.owner)
        if upgrade and upgrade.is_live and grown_from:
            fulfil_if_nearly_grown(work, upgrade, grown_from)
        _settle_if_unfulfilled(work, call)


def _server_as_ordered(work: UnitOfWork, claim: Claim) -> LocatedServer | None:
    """The call's server, if it is just what was asked for: staff or a retry may have made it."""
    found = work.prefetched.server(claim.server_id)
    if found is None or (found.server.node_id, found.server.size) != (claim.node_id, claim.size):
        return None
    primary_id = claim.allocations[0].id if claim.allocations else None
    return found if found.server.allocation_id == primary_id else None


def _settle_if_unfulfilled(work: UnitOfWork, call: OpenCall) -> None:
    hold = work.prefetched.reservations.get(call.reservation_id or "")
    if hold is None or not hold.is_live:
        return
    if hold.client == GATEWAY and not work.prefetched.calls_for(hold):
        work.save(hold.cancelled(), "cancelled", GATEWAY, reason="the panel did not carry it out")
    else:
        work.reassess(work.view(hold.location_id), [hold.node_id], only=[hold.id])


def _is_still_for(hold: Reservation, call: OpenCall) -> bool:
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
