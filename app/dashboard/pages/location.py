"""One location: its use over time, and its nodes a page at a time."""

import math
from typing import Literal, NamedTuple

from fastapi import Response

from app.api.queries import LocationPath
from app.dashboard.bars import Bar, bars_of
from app.dashboard.charts import trends
from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form, Period, ShortText
from app.dashboard.summaries import summary_of
from app.monitoring.history import usage_history
from app.monitoring.obstacles import Obstacle, data_warnings, obstacles, why_last_resort
from app.monitoring.statistics import PERIODS
from app.placement.for_sale import NodeForSale
from app.reservations.location_view import LocationView
from app.values import Id, PositiveAmount

PAGE_SIZE = 25

router = page_router()


class PageQuery(Form):
    q: ShortText = ""
    node: Id | None = None
    show: Literal["all", "selling", "not_selling"] = "all"
    sort: Literal["id", "name", "fullest", "emptiest"] = "id"
    page: PositiveAmount = 1
    period: Period = "30d"

    def matches(self, offer: NodeForSale) -> bool:
        node = offer.node
        names = (node.mirrored.name, node.mirrored.fqdn, f"#{node.id}", *node.labels)
        return (
            self.node in (None, node.id)
            and any(self.q.casefold() in name.casefold() for name in names)
            and (self.show == "all" or offer.is_selling == (self.show == "selling"))
        )

    def sort_key(self, offer: NodeForSale) -> tuple[float, str]:
        node = offer.node
        if self.sort in ("id", "name"):
            return 0, node.mirrored.name.casefold() if self.sort == "name" else ""
        pairs = zip(node.committed, node.limit, strict=True)
        share = max((used / (most or 1) for used, most in pairs if most is not None), default=0)
        return -share if self.sort == "fullest" else share, ""


class NodeRow(NamedTuple):
    offer: NodeForSale
    bars: list[Bar]
    obstacles: list[Obstacle]
    why_last_resort: list[Obstacle]
    data_warnings: list[Obstacle]


def _row(offer: NodeForSale, view: LocationView) -> NodeRow:
    bars, node = bars_of([offer], view.policy.alerts), offer.node
    return NodeRow(
        offer, bars, obstacles(offer), why_last_resort(node, view.fleet), data_warnings(node)
    )


@router.get("/locations/{location:path}")
async def location_page(location: LocationPath, visit: Visitor) -> Response:
    choices, database = PageQuery.read(visit.fields), visit.services.database
    view, _ = await visit.services.views.one(location)
    summary = await summary_of(database, view)
    found = sorted(filter(choices.matches, summary.stock.nodes.values()), key=choices.sort_key)
    pages = max(1, math.ceil(len(found) / PAGE_SIZE))
    page = min(choices.page, pages)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return await visit.page(
        "location.html",
        place=summary,
        choices=choices,
        rows=[_row(offer, view) for offer in shown],
        found=len(found),
        page=page,
        pages=pages,
        trends=trends(await usage_history(database, view.location.id, PERIODS[choices.period])),
    )
