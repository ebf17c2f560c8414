"""Whether an order can be served from the room that its hold has, on the hold's own node."""

from app.placement.node import Node
from app.placement.sizes import Size
from app.reservations.claims import Claim
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork


def covers(work: UnitOfWork, held: Reservation, order: Reservation) -> bool:
    """Whether what is already held is enough for the order, and is still there."""
    node = _suitable_node(work, held, order)
    if node is None or not order.charge(node.policy).within(held.charge(node.policy)):
        return False
    return work.freshness.stale or not node.overfull_in(held.charge(node.policy))


def fits_on_held_node(work: UnitOfWork, held: Reservation, order: Reservation) -> bool:
    """Whether the held node can take the order at all, even if it is closed to other sales."""
    if covers(work, held, order):
        return True
    view, node = work.view(held.location_id), _suitable_node(work, held, order)
    if node is None or work.freshness.stale or not node.trusted:
        return False
    charge = order.charge(node.policy)
    if charge.within(held.charge(node.policy)):
        return fits_before_other_holds(view, held.claim, charge)
    return not _without(view, held.claim).short_of(charge)


def fits_before_other_holds(view: LocationView, held: Claim, charge: Size) -> bool:
    """Whether a node that cannot serve all of its holds can serve this one.

    Staff may have used up room that was promised. What is left goes to the orders that come first,
    so only servers count against them, with those that are on their way.
    """
    node = _without(view, held)
    for other in view.holds_on(held.node_id):
        is_only_held = len(view.claims_for(other.claim.subject or other.id)) == 1
        if other.id != held.owner and is_only_held:
            node = node.releasing(view.usage_of(other))
    return not node.for_upgrades.short_of(charge)  # No sale to the public is at stake.


def _suitable_node(work: UnitOfWork, held: Reservation, order: Reservation) -> Node | None:
    node = None if held.node_is_gone else work.view(held.location_id).node(held.node_id)
    return node if node and order.labels <= held.labels | node.labels else None


def _without(view: LocationView, held: Claim) -> Node:
    node = view.fleet_without(held.owner).get(held.node_id)
    assert node is not None, "the caller has found it"
    return node
