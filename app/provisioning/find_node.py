"""Finding room for an order that comes through the gateway."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from app.placement.choice import Placement, no_capacity, place
from app.placement.filtering import FilterResult
from app.placement.request import PlacementRequest
from app.reservations.commands.base import breaks_a_rule
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork

Placed = tuple[Reservation, dict[str, Any] | None]  # and the decision, if it was placed anew


def covers(work: UnitOfWork, held: Reservation, hold: Reservation) -> bool:
    """Whether what is already held is enough for the order, on the node where it is held."""
    view = work.view(held.location_id)
    node = view.node(held.node_id)
    if node is None or held.node_is_gone or breaks_a_rule(work, held, hold):
        return False
    if not hold.charge(node.policy).within(held.charge(node.policy)):
        return False
    suits = hold.labels <= held.labels | node.labels
    return suits and (work.freshness.stale or not node.overfull_in(view.usage_of(held).size))


def best_of(
    work: UnitOfWork,
    hold: Reservation,
    request: PlacementRequest,
    location_ids: Collection[str],
    node_ids: frozenset[int] | None,
) -> Placed:
    """The best node of several locations. The hold's own wins, if it will do."""
    work.freshness.require_fresh()
    constraints = work.prefetched.constraints_for(hold)
    results = {
        location_id: FilterResult(
            work.view(location_id).fleet_without(hold.id), request, constraints, only=node_ids
        )
        for location_id in location_ids
    }
    placements: dict[str, Placement] = {
        location_id: place(filtered, work.random, prefer=hold.node_id, keep=hold.allocations)
        for location_id, filtered in results.items()
        if filtered.fits
    }
    if not placements:
        raise no_capacity(*results.values())
    location_id, best = max(
        placements.items(), key=lambda entry: (entry[1].node_id == hold.node_id, entry[1].merit)
    )
    hold = replace(hold, ordered_location_id=location_id)
    return hold.on(location_id, best.node_id, best.allocations), best.decision
