"""What a host is shown of a line: where one reservation stands, and what all of them add up to."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from app.errors import NoCapacity, PanelUnavailable
from app.placement.choice import no_capacity
from app.placement.filtering import FilterResult
from app.placement.sizes import Size, total
from app.reservations.commands.upgrade import require_room_on
from app.reservations.line import place_in_line
from app.reservations.location_view import LocationView
from app.reservations.model import Kind, Reservation
from app.reservations.refusal_counts import causes_of


@dataclass(frozen=True, slots=True)
class Lack:
    limited_by: list[str]  # what would let it fit; empty if room is not what it lacks
    detail: str  # a sentence


@dataclass(frozen=True, slots=True)
class Standing:
    place: int  # from 1
    length: int  # of the line
    lack: Lack


@dataclass(frozen=True, slots=True)
class Demand:
    """What a new node would need to serve the line. It cannot serve an upgrade."""

    servers: int
    size: Size  # An unlimited amount counts as nothing.
    ports: int
    labels: dict[str, int]  # how many need each
    upgrades: int


def standing_of(view: LocationView, hold: Reservation) -> Standing | None:
    """None unless the reservation is in this view's line."""
    if (entry := view.line.entries.get(hold.id)) is None:
        return None
    own = place_in_line(entry)
    ahead = sum(place_in_line(other) < own for other in view.line.entries.values())
    return Standing(ahead + 1, len(view.line), lack_of(view, entry))


def lack_of(view: LocationView, hold: Reservation) -> Lack:
    try:
        if hold.kind is Kind.UPGRADE:
            require_room_on(view, hold.wanted_claim)
        elif not (filtered := FilterResult(view.fleet_without(hold.id), hold.request)).fits:
            raise no_capacity(filtered)
    except (NoCapacity, PanelUnavailable) as refusal:
        return Lack(causes_of(refusal), refusal.detail)
    return Lack(
        [],
        "There is room. It gets it within seconds, unless the panel's figures are stale, or a "
        "strict rule or the cap on pending holds is in the way.",
    )


def demand_of(holds: Collection[Reservation]) -> Demand:
    new = [hold for hold in holds if hold.kind is Kind.CREATE]
    return Demand(
        servers=len(new),
        size=total(hold.size for hold in new),
        ports=sum(hold.ports.count for hold in new),
        labels=dict(Counter(label for hold in new for label in hold.labels).most_common()),
        upgrades=len(holds) - len(new),
    )
