"""One location: its use over time, and its nodes a page at a time."""

import math
from typing import Literal

from fastapi import Response

from app.api.queries import LocationPath
from app.dashboard.bars import bars_of
from app.dashboard.charts import trends
from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form, Period, ShortText
from app.dashboard.summaries import summaries
from app.monitoring.history import usage_history
from app.monitoring.obstacles import obstacles
from app.monitoring.statistics import PERIODS
from app.placement.node import Node
from app.policy.store import current_policy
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

    def matches(self, node: Node) -> bool:
        names = (node.mirrored.name, node.mirrored.fqdn, f"#{node.id}", *node.labels)
        return (
            self.node in (None, node.id)
            and any(self.q.casefold() in name.casefold() for name in names)
            and (self.show == "all" or bool(obstacles(node)) == (self.show == "not_selling"))
        )

    def sort_key(self, node: Node) -> tuple[float, str]:
        if self.sort in ("id", "name"):
            return 0, node.mirrored.name.casefold() if self.sort == "name" else ""
        pairs = zip(node.committed, node.limit, strict=True)
        share = max((used / (most or 1) for used, most in pairs if most is not None), default=0)
        return -share if self.sort == "fullest" else share, ""


@router.get("/locations/{location:path}")
async def location_page(location: LocationPath, visit: Visitor) -> Response:
    choices, database = PageQuery.read(visit.fields), visit.services.database
    # Read before the nodes, so that a drain never passes on a policy newer than the one shown.
    async with database.autocommit() as connection:
        policy_version = (await current_policy(connection)).version
    view, _ = await visit.services.views.one(location)
    found = sorted(filter(choices.matches, view.fleet), key=choices.sort_key)
    pages = max(1, math.ceil(len(found) / PAGE_SIZE))
    page = min(choices.page, pages)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    [summary] = await summaries(database, [view])
    return await visit.page(
        "location.html",
        place=summary,
        choices=choices,
        rows=[(node, bars_of([node], view.policy.alerts), obstacles(node)) for node in shown],
        found=len(found),
        page=page,
        pages=pages,
        policy_version=policy_version,
        trends=trends(await usage_history(database, view.location.id, PERIODS[choices.period])),
    )
