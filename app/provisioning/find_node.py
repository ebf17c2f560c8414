"""Finding room for an order that comes through the gateway."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.errors import NoCapacity
from app.placement.choice import Placement, no_capacity, place
from app.placement.filtering import FilterResult
from app.provisioning.swaps import Swap
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True, slots=True)
class Placed:
    """Where an order is to go. Nothing has been saved."""

    order: Reservation  # its hold as the order would have it, or a new one
    decision: dict[str, Any] | None = None  # if it was placed anew
    tags: Sequence[str] | None = None  # as in `Begun`
    swap: Swap = ()


class LacksPorts(NoCapacity):
    """Some nodes have all but the ports, which staff may have added since they were last read."""

    node_ids: Collection[int] = ()


def best_of(
    work: UnitOfWork,
    order: Reservation,
    location_ids: Collection[str],
    *,
    only: Collection[int] | None = None,
    avoid: Collection[int] = (),
    prefer: int | None = None,
    private: bool = False,
) -> Placed:
    """Place an order on the best node of several locations, or on `prefer` if that will do."""
    work.freshness.require_fresh()
    constraints = work.prefetched.constraints_for(order)
    results = {
        location_id: FilterResult(
            work.view(location_id).fleet_without(order.id),
            order.request,
            constraints,
            only=only,
            avoid=avoid,
            private=private,
        )
        for location_id in location_ids
    }
    placements: dict[str, Placement] = {
        location_id: place(filtered, work.random, prefer=prefer, keep=order.allocations)
        for location_id, filtered in results.items()
        if filtered.fits
    }
    if not placements:
        raise _no_room(results.values())
    location_id, best = max(
        placements.items(), key=lambda entry: (entry[1].node_id == prefer, entry[1].merit)
    )
    order = replace(order, ordered_location_id=location_id)
    return Placed(order.on(location_id, best.node_id, best.allocations), best.decision)


def nowhere() -> NoCapacity:
    return NoCapacity("The order names no location that has a node.", limited_by=[])


def _no_room(results: Collection[FilterResult]) -> NoCapacity:
    if not results:
        return nowhere()
    refusal = no_capacity(*results)
    if node_ids := [node_id for each in results for node_id in each.lacking_only_ports()]:
        refusal = LacksPorts(refusal.detail, **refusal.members)
        refusal.node_ids = node_ids
    return refusal
