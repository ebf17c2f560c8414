"""What needs attention, then every location."""

from fastapi import APIRouter, Response

from app.dashboard.door import PageRoute, Visitor
from app.dashboard.summaries import summaries
from app.monitoring.alerts import open_alerts
from app.monitoring.statistics import PERIODS, statistics

MOST_ALERTS = 100

router = APIRouter(route_class=PageRoute)


@router.get("")
@router.get("/")
async def overview(visit: Visitor) -> Response:
    database = visit.services.database
    places = await summaries(database, await visit.views())
    alerts = await open_alerts(database)
    dated = [(full.days_to_full, place) for place in places if (full := place.first_full)]
    return await visit.page(
        "overview.html",
        alerts=alerts[:MOST_ALERTS],
        alert_count=len(alerts),
        places=places,
        names={place.location.id: place.location.name for place in places},
        soonest=min(dated, key=lambda pair: pair[0] or 0)[1] if dated else None,
        today=await statistics(database, PERIODS["24h"]),
    )
