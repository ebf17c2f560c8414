"""What a location has for sale, as aggregates that name no node."""

from dataclasses import dataclass, replace

from app.placement.fleet import Fleet
from app.placement.sizes import RESOURCES, Limits, Size
from app.placement.survey import Survey
from app.placement.want import Want

A_LITTLE = Want(Size(1, 1, 1))


@dataclass(frozen=True, slots=True)
class Availability:
    has_capacity: bool
    node_count: int
    largest: Limits
    resource_capacity: dict[str, bool]
    fits: bool
    remaining: int


def has_capacity(fleet: Fleet, want: Want = A_LITTLE) -> bool:
    """Whether one sellable node has some of everything, a port included."""
    return Survey(fleet, replace(want, size=A_LITTLE.size)).fits


def availability(fleet: Fleet, want: Want) -> Availability:
    survey = Survey(fleet, want)
    some_left = [bool(left.any(where=survey.considered)) for left in fleet.available]
    remaining = survey.remaining()
    return Availability(
        has_capacity=has_capacity(fleet, want),
        node_count=int(survey.considered.sum()),
        largest=survey.largest(),
        resource_capacity=dict(zip(RESOURCES, some_left, strict=True)),
        fits=remaining > 0,
        remaining=remaining,
    )
