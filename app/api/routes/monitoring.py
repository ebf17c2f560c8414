"""Statistics, the forecast, alerts and Prometheus metrics."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, ConfigDict

from app.api.access import CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.queries import Parameters
from app.api.requests import LocationName
from app.errors import LocationNotFound, PanelUnavailable
from app.monitoring.alerts import open_alerts
from app.monitoring.forecast import Forecast, forecast
from app.monitoring.statistics import PERIODS, Statistics, statistics
from app.web.problems import problems

router = APIRouter(tags=["Monitoring"], route_class=JsonRoute)


class StatisticsQuery(Parameters):
    period: Literal["24h", "7d", "30d", "90d"] = "24h"
    location: LocationName | None = None


class Forecasts(BaseModel):
    items: list[Forecast]


class Alert(BaseModel):
    """It also has its subject's ids and figures, such as `reservation_id` or `percent`."""

    model_config = ConfigDict(extra="allow")

    type: str
    subject: str
    location_id: str | None
    severity: Literal["critical", "warning"]
    message: str
    advice: str
    raised_at: datetime


class Alerts(BaseModel):
    items: list[Alert]


@router.get("/v1/admin/stats", responses=problems(LocationNotFound, PanelUnavailable))
async def get_statistics(
    query: Annotated[StatisticsQuery, Query()], caller: CanWatch, roost: Roost
) -> Statistics:
    """The reservations made in a period, and the sales that there was no room for."""
    location_id = (await roost.views.find(query.location))[0].id if query.location else None
    return await statistics(roost.database, PERIODS[query.period], location_id)


@router.get("/v1/admin/forecast", responses=problems())
async def get_forecast(caller: CanWatch, roost: Roost) -> Forecasts:
    """Days until each location is full, at the last 30 days' growth; else `null`, with a reason."""
    views, _ = await roost.views.all()
    return Forecasts(items=await forecast(roost.database, views))


@router.get("/v1/admin/alerts", responses=problems())
async def list_alerts(caller: CanWatch, roost: Roost) -> Alerts:
    """The open alerts, gravest first."""
    found = await open_alerts(roost.database)
    return Alerts(items=[Alert(**each.document(), raised_at=each.raised_at) for each in found])


@router.get("/metrics", responses=problems(), response_class=PlainTextResponse)
async def metrics(caller: CanWatch, roost: Roost) -> Response:
    """For Prometheus."""
    return Response(await roost.metrics.scrape(), media_type="text/plain; version=0.0.4")
