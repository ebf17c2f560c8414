"""Capacity, all reservations, the event feed, and running a sync or an expiry now."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from app.admin.load import latest_loads
from app.api import admin_replies as admin
from app.api import pages, replies
from app.api.access import CanAdminister, CanWatch, Roost, wait_for_poll
from app.api.json_route import JsonRoute
from app.api.long_replies import long_reply
from app.api.queries import (
    AdminEventQuery,
    AdminReservationFilters,
    AdminReservationQuery,
    FreshQuery,
    LocationPath,
    ReservationPath,
)
from app.errors import CursorLost, LocationNotFound, PanelUnavailable, ReservationNotFound
from app.inventory.locations import namings
from app.inventory.queries import summarise
from app.placement.for_sale import for_sale
from app.reservations.export import as_csv
from app.reservations.search import Filters
from app.reservations.sold_servers import servers_of
from app.services import Services
from app.web.problems import problems

LONGEST_HISTORY = 1000

router = APIRouter(prefix="/v1/admin", tags=["Admin"], route_class=JsonRoute)


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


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


@router.get(
    "/reservations",
    response_model=replies.Reservations,
    responses=problems(LocationNotFound, PanelUnavailable),
)
async def list_all_reservations(
    query: Annotated[AdminReservationQuery, Query()], caller: CanWatch, roost: Roost
) -> Response:
    """Every client's reservations, newest first."""
    return await pages.of_reservations(roost, await _filters(roost, query), query)


@router.get(
    "/reservations.csv",
    response_class=CsvResponse,
    responses=problems(LocationNotFound, PanelUnavailable),
)
async def export_reservations(
    query: Annotated[AdminReservationFilters, Query()], caller: CanWatch, roost: Roost
) -> CsvResponse:
    """Every reservation that the list would give, as a file that is safe in a spreadsheet."""
    return await exported(roost, await _filters(roost, query))


async def exported(roost: Services, filters: Filters) -> CsvResponse:
    async with roost.database.autocommit() as connection:
        names = {key: naming.name for key, naming in (await namings(connection)).items()}
    download = {"Content-Disposition": 'attachment; filename="reservations.csv"'}
    return CsvResponse(await as_csv(roost.search, filters, names), headers=download)


async def _filters(roost: Services, query: AdminReservationFilters) -> Filters:
    location_id = (await roost.views.find(query.location))[0].id if query.location else None
    return query.admin_filters(location_id)


@router.get(
    "/reservations/{id}",
    response_model=admin.ReservationDetail,
    responses=problems(ReservationNotFound),
)
async def inspect_reservation(held: ReservationPath, caller: CanWatch, roost: Roost) -> Response:
    """One reservation, with why it got its node and what has happened to it."""
    hold = await roost.search.one(held, caller)
    servers = await servers_of(roost.database, [hold])
    decision = await roost.search.decision(hold.id)
    detail = admin.ReservationDetail.of(hold, servers, decision=decision, history=[])
    history = pages.events(roost, after=0, limit=LONGEST_HISTORY, reservation_id=hold.id)
    return await long_reply(history, lambda: detail.model_dump(exclude={"history"}), name="history")


@router.post("/sync", responses=problems(PanelUnavailable))
async def sync(caller: CanAdminister, roost: Roost) -> admin.Synced:
    """Read the whole panel now, and answer once the read has been applied."""
    await roost.refresh.full_read()
    return admin.Synced(**asdict(await summarise(roost.database)))


@router.post("/expire", responses=problems())
async def expire(caller: CanAdminister, roost: Roost) -> admin.Expired:
    """Record the holds that have lapsed. Their room was free from their deadlines on."""
    return admin.Expired(expired=await roost.writer.expire())


@router.get("/events", response_model=admin.Events, responses=problems(CursorLost))
async def events(
    query: Annotated[AdminEventQuery, Query()], caller: CanWatch, roost: Roost
) -> Response:
    """The audit trail, oldest first. Passing `next_cursor` as `after` misses none."""
    return await pages.of_events(roost, query, actor=query.actor)
