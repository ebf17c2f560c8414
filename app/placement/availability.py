"""What a location has for sale, as aggregates that name no node."""

from dataclasses import dataclass

from app.placement.fleet import Fleet
from app.placement.sizes import RESOURCES, Limits, Size
from app.placement.survey import Survey, Want


@dataclass(frozen=True, slots=True)
class Availability:
    has_capacity: bool
    node_count: int
    largest: Limits
    resource_capacity: dict[str, bool]
    fits: bool | None
    remaining: int | None


def has_capacity(fleet: Fleet) -> bool:
    """Whether one sellable node has some of everything, a port included."""
    return Survey(fleet, Want(Size(1, 1, 1))).fits


def availability(
    fleet: Fleet, *, memory: int | None, cpu: int | None, disk: int | None
) -> Availability:
    size = Size(memory or 1, cpu or 0, 1 if disk is None else disk)
    survey = Survey(fleet, Want(size))
    some_left = [bool(left.any(where=survey.considered)) for left in fleet.available]
    return Availability(
        has_capacity=has_capacity(fleet),
        node_count=int(survey.considered.sum()),
        largest=survey.largest(),
        resource_capacity=dict(zip(RESOURCES, some_left, strict=True)),
        fits=None if memory is None else survey.fits,
        remaining=None if memory is None else survey.remaining(),
    )
