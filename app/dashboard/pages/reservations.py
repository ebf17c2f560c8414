"""Searching and exporting reservations."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from fastapi import Response
from pydantic import Field

from app.api.queries import Cursor
from app.api.routes.admin import exported
from app.dashboard.context import Visit, Visitor, page_router
from app.dashboard.forms import Form, ShortText
from app.dashboard.names import Names
from app.db.paging import cursor_for, position_in
from app.errors import InvalidRequest
from app.reservations.model import Reservation, Status
from app.reservations.search import TEXT_REACH, Filters
from app.reservations.sold_servers import servers_of
from app.values import Id, LocationName

PAGE_SIZE = 50

router = page_router()


class PageQuery(Form):
    q: ShortText = ""
    status: Status | None = None
    location: LocationName | None = None
    node: Id | None = None
    at_risk: bool = False
    shortfall: bool = False
    first_day: date | None = None
    last_day: Annotated[date, Field(lt=date.max)] | None = None
    cursor: Cursor | None = None


@router.get("/reservations")
async def reservations_page(visit: Visitor) -> Response:
    filters, refusal = Filters(), None
    holds: list[Reservation] = []
    exact: list[Reservation] = []
    older = None
    try:
        choices = PageQuery.read(visit.fields)
        filters, search = await _filters(visit, choices), visit.services.search
        before = choices.cursor and position_in("reservations", choices.cursor, field="cursor")
    except InvalidRequest as invalid:
        refusal = invalid
    else:
        exact = await search.exact(filters, limit=PAGE_SIZE)
        found = await search.page(filters, before=before or None, limit=PAGE_SIZE)
        listed_first = {hold.id for hold in exact}
        holds = [hold for hold in found.reservations if hold.id not in listed_first]
        exact = [] if before else exact
        older = found.resume_before and cursor_for("reservations", found.resume_before)
    return await visit.page(
        "reservations.html",
        refusal=refusal,
        typed=visit.fields,
        filters=filters,
        filtered=filters != Filters() or refusal is not None,
        statuses=list(Status),
        text_reach=TEXT_REACH,
        exact=exact,
        holds=holds,
        servers=await servers_of(visit.services.database, [*exact, *holds]),
        older=older,
        locations=await visit.location_names(),
        names=await Names.of(visit),
    )


@router.get("/reservations.csv")
async def export(visit: Visitor) -> Response:
    return await exported(visit.services, await _filters(visit, PageQuery.read(visit.fields)))


async def _filters(visit: Visit, choices: PageQuery) -> Filters:
    first, last = choices.first_day, choices.last_day
    if first and last and last < first:
        raise InvalidRequest({"last_day": "must not be before the first day"})
    return Filters(
        status=choices.status,
        location_id=await visit.location_id(choices.location),
        node_id=choices.node,
        at_risk=choices.at_risk or None,
        shortfall=choices.shortfall or None,
        since=datetime.combine(first, time(), UTC) if first else None,
        until=datetime.combine(last + timedelta(days=1), time(), UTC) if last else None,
        text=choices.q or None,
    )
