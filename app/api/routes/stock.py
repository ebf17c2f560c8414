"""Live stock, and the script that shows it on a web page."""

import hashlib
from datetime import datetime
from importlib.resources import files
from typing import Annotated, NamedTuple
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from app.api.access import CanBrowse, Roost, wait_for_poll
from app.api.json_route import JsonRoute
from app.api.queries import PricePageQuery
from app.api.replies import LocationId
from app.background import paced
from app.errors import LocationNotFound, PanelUnavailable, PlanNotFound
from app.plans.model import Audience
from app.stock import levels
from app.values import LocationName, Name
from app.web.problems import problems

STOCK_PATH, WIDGET_PATH = "/v1/stock", "/widget.js"

router = APIRouter(tags=["Plans"], route_class=JsonRoute)

_WIDGET = files("app.stock").joinpath("widget.js").read_bytes()


class StockQuery(PricePageQuery):
    plan: Name | None = None
    location: LocationName | None = None


class StockItem(BaseModel):
    plan: str = Field(examples=["iron"])
    name: str = Field(examples=["Iron"])
    location_id: LocationId
    location: str = Field(examples=["eu"])
    fits: bool
    remaining: int = Field(description="How many could be held, up to 100.")
    client: str | None = Field(None, description="Only where several clients' plans are listed.")


class Stock(BaseModel):
    items: list[StockItem]
    as_of: datetime = Field(description="When the panel was last polled.")


class _Rendered(NamedTuple):
    items: bytes
    tag: str


_rendered: WeakKeyDictionary[levels.Stock, _Rendered] = WeakKeyDictionary()


@router.get(
    STOCK_PATH,
    response_model=Stock,
    responses={
        304: {"description": "The items are as they were under the `ETag` in `If-None-Match`."},
        **problems(PlanNotFound, LocationNotFound, PanelUnavailable),
    },
)
async def get_stock(
    query: Annotated[StockQuery, Query()],
    caller: CanBrowse,
    roost: Roost,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """How many of each plan are left, in each location where it is sold. It names no node."""
    audience = Audience.of(caller, query.client)
    await wait_for_poll(roost, caller, fresh=query.fresh)
    stock, freshness = await roost.stock.read(
        levels.StockQuery(audience, query.plan, query.location)
    )
    freshness.require_fresh()
    if (rendered := _rendered.get(stock)) is None:
        rendered = _rendered[stock] = await _render(stock, with_clients=audience.client is None)
    headers = {
        "ETag": f"W/{rendered.tag}",  # weak, since `as_of` moves on while the items stay
        "Cache-Control": "private, max-age=5",
        "Vary": "Authorization",
        "Roost-Role": caller.role,  # so that the widget can tell of a secret key in a page
    }
    if rendered.tag in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    body = b'{"items":[%b],"as_of":%b}' % (rendered.items, to_json(freshness.as_of))
    return Response(body, headers=headers, media_type="application/json")


async def _render(stock: levels.Stock, *, with_clients: bool) -> _Rendered:
    items = [
        StockItem(
            plan=plan.id,
            name=plan.document.name,
            location_id=location.id,
            location=location.name,
            fits=left.remaining > 0,
            remaining=left.remaining,
            client=plan.client if with_clients else None,
        ).model_dump_json(exclude_none=True)
        async for plan, location, left, _ in paced(stock.levels)
    ]
    text = ",".join(items).encode()
    return _Rendered(text, f'"{hashlib.sha256(text).hexdigest()[:32]}"')


@router.get(WIDGET_PATH, include_in_schema=False)
async def get_widget() -> Response:
    headers = {"Cache-Control": "public, max-age=3600", "X-Content-Type-Options": "nosniff"}
    return Response(_WIDGET, headers=headers, media_type="text/javascript")
