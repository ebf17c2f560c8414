"""The stock page: how many of each plan are left in each location, and what runs out."""

from itertools import groupby
from operator import attrgetter

from fastapi import Response

from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form
from app.placement.filtering import MOST_REMAINING
from app.plans.model import Audience
from app.stock.levels import StockQuery
from app.values import LocationName, PositiveAmount

PLANS_SHOWN = 50
FEW = 5  # as in the widget

router = page_router()


class PageQuery(Form):
    location: LocationName | None = None
    sold_out: bool = False
    page: PositiveAmount = 1


@router.get("/stock")
async def stock_page(visit: Visitor) -> Response:
    choices, services = PageQuery.read(visit.fields), visit.services
    chosen = await visit.location_id(choices.location)
    plans = (await services.plans.catalogue()).plans
    stock, _ = await services.stock.read(StockQuery(Audience(), location=chosen))
    levels = [level for level in stock.levels if level.is_offered]
    shown = (level for level in levels if level.is_sold_out or not choices.sold_out)
    by_plan = {plan: list(found) for plan, found in groupby(shown, attrgetter("plan"))}
    # Unfiltered, it has the plans that are sold nowhere too, so that they can be mended.
    rows = list(by_plan) if chosen or choices.sold_out else plans
    end = choices.page * PLANS_SHOWN
    return await visit.page(
        "stock.html",
        choices=choices,
        chosen=chosen,
        names=await visit.location_names(),
        has_plans=bool(plans),
        several_clients=len({plan.client for plan in plans}) > 1,
        rows=[(plan, by_plan.get(plan, [])) for plan in rows[end - PLANS_SHOWN : end]],
        has_more=len(rows) > end,
        few=FEW,
        most=MOST_REMAINING,
    )
