"""Prometheus metrics. Labels come from short, fixed lists, or name a location."""

import os
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from app.db.engine import Database
from app.db.tables import outbox
from app.errors import TryLater
from app.monitoring.alerts import ALERT_TYPES, open_alerts
from app.monitoring.fullness import fullness
from app.monitoring.history import Sample
from app.placement.sizes import RESOURCES
from app.reservations.model import Status
from app.reservations.view_cache import ViewCache

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # set for workers, which count into files there

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    """Requests are counted as they end. The rest is read from the database at each scrape."""

    def __init__(self, database: Database, views: ViewCache) -> None:
        self._database, self._views = database, views
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "roost_http_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        self._seconds = Histogram(
            "roost_http_request_duration_seconds",
            "Time to answer.",
            ["route"],
            buckets=_SECONDS,
            registry=self._registry,
        )

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._seconds.labels(route).observe(seconds)

    async def scrape(self) -> bytes:
        try:
            gauges, up = await self._gauges(), True
        except TryLater:
            gauges, up = [], False
        gauges.append(_gauge("database_up", "Whether the database answered.", [], [(up,)]))
        counted: Collector = self._registry
        if os.environ.get(SHARED_FOLDER):
            counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return generate_latest(counted) + generate_latest(_Fixed(gauges))

    async def _gauges(self) -> list[Metric]:
        views, freshness = await self._views.all()
        alerts = Tally(alert.type for alert in await open_alerts(self._database))
        async with self._database.autocommit() as connection:
            waiting = (
                await connection.execute(select(func.count()).select_from(outbox))
            ).scalar_one()
        samples = {view.location.id: Sample.of(view, freshness.now) for view in views}
        for_sale = [(v.location.id, *each) for v in views for each in fullness(v).items()]

        def amounts(part: str) -> Iterator[tuple[str, str, int]]:
            for key, sample in samples.items():
                yield from ((key, name, getattr(getattr(sample, part), name)) for name in RESOURCES)

        by_resource = ["location", "resource"]
        statuses = {v.location.id: Tally(hold.status for hold in v.holds.values()) for v in views}
        holds = [
            (location_id, status, counts[status])
            for location_id, counts in statuses.items()
            for status in (Status.PENDING, Status.CONFIRMED)
        ]
        nodes = [
            (view.location.id, str(sells).lower(), sum(n.sellable == sells for n in view.fleet))
            for view in views
            for sells in (True, False)
        ]
        age = [((freshness.now - freshness.as_of).total_seconds(),)] if freshness.as_of else []
        return [
            _gauge(
                "limit",
                "Limit of the sellable nodes.",
                by_resource,
                ((k, m, f.limit) for k, m, f in for_sale),
            ),
            _gauge(
                "available",
                "Room on the sellable nodes.",
                by_resource,
                ((k, m, f.available) for k, m, f in for_sale),
            ),
            _gauge("allocated", "Taken by servers.", by_resource, amounts("allocated")),
            _gauge("reserved", "Taken by holds.", by_resource, amounts("reserved")),
            _gauge(
                "servers", "Servers.", ["location"], ((k, s.servers) for k, s in samples.items())
            ),
            _gauge("holds", "Live holds.", ["location", "status"], holds),
            _gauge("nodes", "Nodes.", ["location", "sellable"], nodes),
            _gauge(
                "alerts", "Open alerts.", ["type"], ((each, alerts[each]) for each in ALERT_TYPES)
            ),
            _gauge("mirror_age_seconds", "Time since the last good poll began.", [], age),
            _gauge("mirror_stale", "Whether sales have stopped for age.", [], [(freshness.stale,)]),
            _gauge(
                "outbox_waiting", "Webhooks and notifications not yet delivered.", [], [(waiting,)]
            ),
        ]


def _gauge(
    name: str, meaning: str, labels: Sequence[str], rows: Iterable[tuple[*tuple[str, ...], float]]
) -> Metric:
    gauge = GaugeMetricFamily(f"roost_{name}", meaning, labels=labels)
    for row in rows:
        gauge.add_metric([str(label) for label in row[:-1]], float(row[-1]))
    return gauge


class _Fixed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics
