"""Which locations and nodes a caller may know of."""

import re
from collections.abc import Iterable, Sequence

from app.errors import InvalidRequest, LocationNotFound
from app.inventory.freshness import Freshness
from app.placement.request import label_set
from app.placement.unsellable import Unsellable
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache

_PIN = re.compile(r"node:[0-9]+")


def names_a_node(label: str) -> bool:
    return any(map(_PIN.fullmatch, label_set([label])))


def require_no_node(labels: Iterable[str], field: str) -> None:
    """For the public, who could otherwise ask for each node's room in turn."""
    if any(map(names_a_node, labels)):
        raise InvalidRequest({field: "must not name a node, with a public key"})


def is_private(view: LocationView) -> bool:
    """A location with only private nodes is often one customer's, and named after them."""
    return len(view.fleet) > 0 and all(Unsellable.PRIVATE in node.reasons for node in view.fleet)


async def visible_location(
    views: ViewCache, reference: str, *, public: bool
) -> tuple[LocationView, Freshness]:
    """To the public, a private location is the same as one that does not exist."""
    view, freshness = await views.one(reference)
    if public and is_private(view):
        raise LocationNotFound(f"No location has the id or name {reference!r}.")
    return view, freshness


async def visible_locations(
    views: ViewCache, references: Sequence[str] = (), *, public: bool
) -> tuple[list[LocationView], Freshness]:
    """These locations, or every one that the caller may know of."""
    if public:
        for reference in dict.fromkeys(references):
            await visible_location(views, reference, public=True)
    found, freshness = await views.all(references)
    return [view for view in found if not (public and is_private(view))], freshness
