"""The waiting page: who is in line for room, as demand that a new node would meet."""

from dataclasses import dataclass

from fastapi import Response

from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form
from app.reservations.line_report import Demand, Lack, demand_of, lack_of
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation
from app.values import Amount, LocationName

PAGE_SIZE = 50
SHOWN_OF_EACH = 10  # while every location is shown

router = page_router()


class PageQuery(Form):
    location: LocationName | None = None
    skip: Amount = 0  # how many at the front to leave out


@dataclass(frozen=True, slots=True)
class ShownLine:
    view: LocationView
    holds: list[Reservation]  # all of them, in their order
    demand: Demand
    rows: list[tuple[int, Reservation, Lack]]  # each with its place

    @classmethod
    def of(cls, view: LocationView, skip: int, count: int) -> "ShownLine":
        holds = view.line.in_order()
        shown = enumerate(holds[skip : skip + count], start=skip + 1)
        rows = [(place, hold, lack_of(view, hold)) for place, hold in shown]
        return cls(view, holds, demand_of(holds), rows)


@router.get("/waiting")
async def waiting_page(visit: Visitor) -> Response:
    choices = PageQuery.read(visit.fields)
    if choices.location:
        view, _ = await visit.services.views.one(choices.location)
        lines = [ShownLine.of(view, choices.skip, PAGE_SIZE)] if view.line else []
    else:
        lines = [ShownLine.of(view, 0, SHOWN_OF_EACH) for view in await visit.views() if view.line]
    return await visit.page("waiting.html", choices=choices, lines=lines, page_size=PAGE_SIZE)
