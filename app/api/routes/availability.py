"""What is for sale: locations, availability and quotes."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api import plan_requests, replies
from app.api.access import CanBrowse, Roost, wait_for_poll
from app.api.fast_route import FastRoute
from app.api.json_route import JsonRoute
from app.api.long_replies import long_reply
from app.api.queries import AvailabilityQuery, FreshQuery, LocationPath, PricePageQuery
from app.api.requests import QuoteRequest
from app.errors import LocationNotFound, PanelUnavailable, PlanNotFound, ReservationNotFound
from app.placement.availability import availability, has_capacity
from app.plans.model import Audience
from app.stock.quotes import Answer, answer
from app.stock.visibility import require_no_node, visible_location, visible_locations
from app.web.problems import problems

router = APIRouter(prefix="/v1", tags=["Availability"], route_class=JsonRoute)
fast_router = APIRouter(prefix="/v1", tags=["Availability"], route_class=FastRoute)


@router.get("/locations", responses=problems(PanelUnavailable))
async def list_locations(
    query: Annotated[FreshQuery, Query()], caller: CanBrowse, roost: Roost
) -> replies.Locations:
    """Every location, empty ones too. A `public` key is not shown one with only private nodes."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    views, freshness = await visible_locations(roost.views, public=caller.is_public)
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
    requested = query.to_requested()
    if caller.is_public:
        require_no_node(requested.labels, "labels")
    await wait_for_poll(roost, caller, fresh=query.fresh)
    view, freshness = await visible_location(roost.views, location, public=caller.is_public)
    freshness.require_fresh()
    fleet = view.fleet
    if query.exclude:
        fleet = view.fleet_without((await roost.search.one(query.exclude, caller)).id)
    found = availability(fleet, requested.under(view.policy))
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


@router.post(
    "/quotes",
    response_model=replies.Quotes,
    responses=problems(LocationNotFound, PlanNotFound, PanelUnavailable),
)
async def quote(
    body: QuoteRequest, query: Annotated[PricePageQuery, Query()], caller: CanBrowse, roost: Roost
) -> Response:
    """A whole price page: each plan in each location."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    views, freshness = await visible_locations(roost.views, body.locations, public=caller.is_public)
    freshness.require_fresh()
    questions = await plan_requests.questions_for(
        roost, Audience.of(caller, query.client), body, views
    )
    return await long_reply(_quote(each) async for each in answer(questions))


def _quote(found: Answer) -> replies.Quote:
    return replies.Quote(
        plan=found.name,
        location_id=found.location.id,
        location=found.location.name,
        fits=found.remaining > 0,
        remaining=found.remaining,
        limited_by=found.limited_by,
        **found.largest.as_maxima(),
    )
