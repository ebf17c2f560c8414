"""Capacity, all reservations, the event feed, and running a sync or an expiry now."""

from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, Query

from app.admin.load import latest_loads
from app.api import admin_replies as admin
from app.api import replies
from app.api.access import CanAdminister, CanWatch, Roost, wait_for_poll
from app.api.json_route import JsonRoute
from app.api.queries import (
    AdminReservationQuery,
    EventQuery,
    FreshQuery,
    LocationPath,
    ReservationPath,
)
from app.errors import LocationNotFound, PanelUnavailable, ReservationNotFound
from app.inventory.queries import summarise
from app.placement.for_sale import for_sale
from app.reservations.sold_servers import servers_of
from app.web.problems import problems

LONGEST_HISTORY = 1000

router = APIRouter(prefix="/v1/admin", tags=["Admin"], route_class=JsonRoute)


@router.get("/capacity", responses=problems(PanelUnavailable))
async def capacity(
    query: Annotated[FreshQuery, Query()], caller: CanWatch, roost: Roost
) -> admin.Capacity:
    """Every location's totals. It still answers when the data is stale."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    views, freshness = await roost.views.all()
    return admin.Capacity(
        locations=[admin.LocationTotals.of(view, for_sale(view.fleet)) for view in views],
        as_of=freshness.as_of,
        stale=freshness.stale,
    )


@router.get(
    "/locations/{location:path}/nodes", responses=problems(LocationNotFound, PanelUnavailable)
)
async def location_nodes(
    location: LocationPath, query: Annotated[FreshQuery, Query()], caller: CanWatch, roost: Roost
) -> admin.LocationNodes:
    """Each node's capacity. It still answers when the data is stale."""
    await wait_for_poll(roost, caller, fresh=query.fresh)
    view, freshness = await roost.views.one(location)
    reply = admin.LocationNodes.at(view, freshness)
    loads = await latest_loads(roost.database, [node.node_id for node in reply.nodes if node.load])
    for node in reply.nodes:
        node.load = dict(loads.get(node.node_id, {}))
    return reply


@router.get("/reservations", responses=problems(LocationNotFound, PanelUnavailable))
async def list_all_reservations(
    query: Annotated[AdminReservationQuery, Query()], caller: CanWatch, roost: Roost
) -> replies.Reservations:
    """Every client's reservations, newest first."""
    filters = replace(query.filters(query.client), node_id=query.node_id, at_risk=query.at_risk)
    if query.location:
        location, _ = await roost.views.find(query.location)
        filters = replace(filters, location_id=location.id)
    found = await roost.search.page(filters, before=query.before, limit=query.limit)
    return replies.Reservations.of(found, await servers_of(roost.database, found.reservations))


@router.get("/reservations/{id}", responses=problems(ReservationNotFound))
async def inspect_reservation(
    held: ReservationPath, caller: CanWatch, roost: Roost
) -> admin.ReservationDetail:
    """One reservation, with why it got its node and what has happened to it."""
    hold = await roost.search.one(held, caller)
    history = await roost.feed.read(reservation_id=hold.id, limit=LONGEST_HISTORY)
    return admin.ReservationDetail.of(
        hold,
        await servers_of(roost.database, [hold]),
        decision=await roost.search.decision(hold.id),
        history=[admin.Event.of(event) for event in history.events],
    )


@router.post("/sync", responses=problems(PanelUnavailable))
async def sync(caller: CanAdminister, roost: Roost) -> admin.Synced:
    """Read the whole panel now, and answer once the read has been applied."""
    await roost.refresh.full_read()
    return admin.Synced(**asdict(await summarise(roost.database)))


@router.post("/expire", responses=problems())
async def expire(caller: CanAdminister, roost: Roost) -> admin.Expired:
    """Record the holds that have lapsed. Their room was free from their deadlines on."""
    return admin.Expired(expired=await roost.writer.expire())


@router.get("/events", responses=problems())
async def events(
    query: Annotated[EventQuery, Query()], caller: CanWatch, roost: Roost
) -> admin.Events:
    """The audit trail, oldest first. Passing `next_cursor` as `after` misses none."""
    page = await roost.feed.read(
        after=query.position,
        limit=query.limit,
        event_type=query.type,
        reservation_id=query.reservation_id,
    )
    return admin.Events.of(page)
