"""What is for sale: locations, availability and quotes."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query

from app.api import replies
from app.api.access import CanBrowse, Roost, wait_for_poll
from app.api.fast_route import FastRoute
from app.api.json_route import JsonRoute
from app.api.queries import AvailabilityQuery, FreshQuery, LocationPath
from app.api.requests import QuoteRequest
from app.errors import LocationNotFound, PanelUnavailable, ReservationNotFound
from app.inventory.freshness import Freshness
from app.keys.roles import Caller, Role
from app.placement.availability import availability, has_capacity
from app.placement.filtering import FilterResult
from app.placement.unsellable import Unsellable
from app.reservations.location_view import LocationView
from app.web.problems import problems

router = APIRouter(prefix="/v1", tags=["Availability"], route_class=JsonRoute)
fast_router = APIRouter(prefix="/v1", tags=["Availability"], route_class=FastRoute)


@router.get("/locations", responses=problems(PanelUnavailable))
async def list_locations(
    query: Annotated[FreshQuery, Query()], caller: CanBrowse, roost: Roost
) -> replies.Locations:
    """Every location, empty ones too. A `public` key is not shown one with only private nodes."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    views, freshness = await _visible_locations(roost, caller)
    freshness.require_fresh()
    return replies.Locations(
        items=[
            replies.Location(
                location_id=view.location.id,
                name=view.location.name,
                description=view.location.description,
                has_capacity=has_capacity(view.fleet),
            )
            for view in views
        ]
    )


@fast_router.get(
    "/locations/{location:path}/availability",
    responses=problems(LocationNotFound, ReservationNotFound, PanelUnavailable),
)
async def get_availability(
    location: LocationPath,
    query: Annotated[AvailabilityQuery, Query()],
    caller: CanBrowse,
    roost: Roost,
) -> replies.Availability:
    """What can be sold here. It names no node, so it is safe to show to buyers."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    view, freshness = await _visible_location(roost, caller, location)
    freshness.require_fresh()
    fleet = view.fleet
    if query.exclude:
        fleet = view.fleet_without((await roost.search.one(query.exclude, caller)).id)
    found = availability(fleet, query.to_requested().under(view.policy))
    return replies.Availability(
        location_id=view.location.id,
        has_capacity=found.has_capacity,
        node_count=found.node_count,
        **replies.Maxima.fields_of(found.largest),
        resource_capacity=replies.ResourceCapacity(**found.resource_capacity),
        fits=found.fits if query.memory else None,
        remaining=found.remaining if query.memory else None,
        as_of=freshness.as_of,
    )


@router.post("/quotes", responses=problems(LocationNotFound, PanelUnavailable))
async def quote(
    body: QuoteRequest, query: Annotated[FreshQuery, Query()], caller: CanBrowse, roost: Roost
) -> replies.Quotes:
    """A whole price page: each plan in each location."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    views, freshness = await _visible_locations(roost, caller, body.locations)
    freshness.require_fresh()
    items = []
    for plan in body.plans:
        for view in views:
            remaining = FilterResult(view.fleet, plan.to_requested().under(view.policy)).remaining()
            items.append(
                replies.Quote(
                    plan=plan.name,
                    location_id=view.location.id,
                    fits=remaining > 0,
                    remaining=remaining,
                )
            )
            await asyncio.sleep(0)  # A large page must not keep sales waiting.
    return replies.Quotes(items=items)


async def _visible_location(
    roost: Roost, caller: Caller, reference: str
) -> tuple[LocationView, Freshness]:
    """A hidden location gets the same answer as one that does not exist."""
    view, freshness = await roost.views.one(reference)
    if _is_hidden(view, caller):
        raise LocationNotFound(f"No location has the id or name {reference!r}.")
    return view, freshness


async def _visible_locations(
    roost: Roost, caller: Caller, references: Sequence[str] = ()
) -> tuple[list[LocationView], Freshness]:
    """These locations, or every one that the caller may know of."""
    if caller.role is Role.PUBLIC:
        for reference in dict.fromkeys(references):
            await _visible_location(roost, caller, reference)
    views, freshness = await roost.views.all(references)
    return [view for view in views if not _is_hidden(view, caller)], freshness


def _is_hidden(view: LocationView, caller: Caller) -> bool:
    """A location with only private nodes is often one customer's, and named after them."""
    return (
        caller.role is Role.PUBLIC
        and len(view.fleet) > 0
        and all(Unsellable.PRIVATE in node.reasons for node in view.fleet)
    )
