"""The demand page: how many holds became sales, and how many were refused."""

from fastapi import Response

from app.dashboard.charts import columns
from app.dashboard.context import Visitor, page_router
from app.dashboard.forms import Form, Period
from app.dashboard.plan_demand import PlanDemand
from app.monitoring.statistics import PERIODS, statistics
from app.values import LocationName

router = page_router()


class PageQuery(Form):
    period: Period = "30d"
    location: LocationName | None = None


@router.get("/demand")
async def demand_page(visit: Visitor) -> Response:
    choices = PageQuery.read(visit.fields)
    location_id = await visit.location_id(choices.location)
    figures = await statistics(visit.services.database, PERIODS[choices.period], location_id)
    top, drawn = columns(figures.series)
    return await visit.page(
        "demand.html",
        choices=choices,
        location_id=location_id,
        figures=figures,
        by_plan=PlanDemand.of(figures.by_plan, await visit.services.plans.catalogue()),
        top=top,
        columns=drawn,
        names=await visit.location_names(),
    )
