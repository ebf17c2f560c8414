"""The overview page: the open alerts, then every location."""

from fastapi import Response

from app.dashboard.context import Visitor, page_router
from app.dashboard.summaries import summaries
from app.monitoring.alerts import Alert, open_alerts
from app.monitoring.statistics import PERIODS, statistics

MOST_ALERTS = 100

router = page_router()


@router.get("")
@router.get("/")
async def overview(visit: Visitor) -> Response:
    database = visit.services.database
    places = await summaries(database, await visit.views())
    alerts = _without_repeats(await open_alerts(database))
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


def _without_repeats(alerts: list[Alert]) -> list[Alert]:
    """Drop each capacity warning whose subject also has a critical alert."""
    critical = {alert.subject for alert in alerts if alert.type == "capacity_critical"}
    return [
        alert
        for alert in alerts
        if alert.type != "capacity_warning" or alert.subject not in critical
    ]
