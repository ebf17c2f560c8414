"""Statistics, the forecast, alerts and Prometheus metrics."""

from datetime import datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.api.access import CanAdminister, CanScrape, CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.queries import Parameters
from app.errors import AlertNotFound, LocationNotFound, PanelUnavailable
from app.monitoring import alerts
from app.monitoring.alerts import acknowledge, open_alerts
from app.monitoring.forecast import Forecast, forecast
from app.monitoring.statistics import PERIODS, Statistics, statistics
from app.values import LocationName, scrubbed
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

    id: str = Field(description="New each time that it is raised.")
    type: str
    title: str
    subject: str
    location_id: str | None
    severity: Literal["critical", "warning"]
    message: str
    advice: str
    raised_at: datetime
    acknowledged_at: datetime | None
    acknowledged_by: str | None

    @classmethod
    def of(cls, alert: alerts.Alert) -> Self:
        return cls(
            **alert.document(),
            raised_at=alert.raised_at,
            acknowledged_at=alert.acknowledged_at,
            acknowledged_by=alert.acknowledged_by,
        )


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
    return Alerts(items=list(map(Alert.of, await open_alerts(roost.database))))


@router.post("/v1/admin/alerts/{id}/acknowledge", responses=problems(AlertNotFound))
async def acknowledge_alert(
    alert_id: Annotated[str, Path(alias="id"), AfterValidator(scrubbed)],
    caller: CanAdminister,
    roost: Roost,
) -> Alert:
    """Somebody is on it. It stays listed until it clears, but stops asking for attention."""
    for alert in await acknowledge(roost.database, [alert_id], caller.client):
        return Alert.of(alert)
    raise AlertNotFound(f"No open alert has the id {alert_id!r}. It may have cleared.")


@router.get("/metrics", responses=problems(), response_class=PlainTextResponse)
async def metrics(caller: CanScrape, roost: Roost) -> Response:
    """For Prometheus."""
    return Response(await roost.metrics.scrape(), media_type="text/plain; version=0.0.4")
