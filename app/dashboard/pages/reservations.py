"""Searching reservations, and one reservation's history."""

from collections.abc import Callable, Sequence

from fastapi import Response

from app.api.queries import Cursor, ReservationPath
from app.api.requests import LocationName
from app.api.routes.admin import LONGEST_HISTORY
from app.dashboard.context import Visitor, names_of, page_router
from app.dashboard.forms import Form, ShortText
from app.db.paging import cursor_for, position_in
from app.reservations.location_view import LocationView
from app.reservations.model import Status
from app.reservations.search import TEXT_REACH, Filters
from app.values import Id

PAGE_SIZE = 50

router = page_router()


class PageQuery(Form):
    q: ShortText = ""
    status: Status | None = None
    location: LocationName | None = None
    node: Id | None = None
    at_risk: bool = False
    cursor: Cursor | None = None


@router.get("/reservations")
async def reservations_page(visit: Visitor) -> Response:
    choices, views = PageQuery.read(visit.fields), await visit.views()
    filters = Filters(
        status=choices.status,
        location_id=choices.location,
        node_id=choices.node,
        at_risk=choices.at_risk or None,
        text=choices.q or None,
    )
    before = position_in("reservations", choices.cursor, field="cursor") if choices.cursor else None
    found = await visit.services.search.page(filters, before=before, limit=PAGE_SIZE)
    return await visit.page(
        "reservations.html",
        choices=choices,
        filtered=filters != Filters(),
        statuses=list(Status),
        text_reach=TEXT_REACH,
        holds=found.reservations,
        older=found.resume_before and cursor_for("reservations", found.resume_before),
        names=names_of(views),
        node_name=_node_namer(views),
    )


@router.get("/reservations/{id}")
async def reservation_page(held: ReservationPath, visit: Visitor) -> Response:
    services, views = visit.services, await visit.views()
    hold = await services.search.one(held, visit.caller)
    history = await services.feed.read(reservation_id=hold.id, limit=LONGEST_HISTORY)
    return await visit.page(
        "reservation.html",
        hold=hold,
        history=history.events,
        decision=await services.search.decision(hold.id),
        names=names_of(views),
        node_name=_node_namer(views),
    )


def _node_namer(views: Sequence[LocationView]) -> Callable[[int], str]:
    def name(node_id: int) -> str:
        known = (node.mirrored.name for view in views if (node := view.node(node_id)))
        return next(known, f"node {node_id}")

    return name
