"""What a location has for sale, as aggregates that name no node."""

from dataclasses import dataclass, replace

import numpy as np

from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.request import PlacementRequest
from app.placement.sizes import RESOURCES, Limits, Size

A_LITTLE = PlacementRequest(Size(1, 1, 1))


@dataclass(frozen=True, slots=True)
class Availability:
    has_capacity: bool
    node_count: int
    largest: Limits
    resource_capacity: dict[str, bool]
    fits: bool
    remaining: int


def has_capacity(fleet: Fleet, request: PlacementRequest = A_LITTLE) -> bool:
    """Whether one sellable node has some of everything, a port included."""
    return FilterResult(fleet, replace(request, size=A_LITTLE.size)).fits


def availability(fleet: Fleet, request: PlacementRequest) -> Availability:
    filtered = FilterResult(fleet, request)
    left = (fleet.available > 0) & filtered.considered
    remaining = filtered.remaining()
    if filtered.verdicts:  # Only a plug-in needs asking again about other amounts.
        some_of_everything = has_capacity(fleet, request)
    else:
        some_of_everything = bool(np.count_nonzero(filtered.unobstructed & left.all(axis=0)))
    return Availability(
        has_capacity=some_of_everything,
        node_count=int(np.count_nonzero(filtered.considered)),
        largest=filtered.largest(),
        resource_capacity=dict(
            zip(RESOURCES, np.logical_or.reduce(left, axis=1).tolist(), strict=True)
        ),
        fits=remaining > 0,
        remaining=remaining,
    )
