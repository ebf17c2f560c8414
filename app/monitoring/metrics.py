"""Prometheus metrics. Labels come from short, fixed lists, or name a location."""

import os
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from app.db.engine import Database, among
from app.db.tables import outbox
from app.errors import TryLater
from app.monitoring.alerts import ALERT_TYPES, Alert, open_alerts
from app.monitoring.forecast import forecast_of
from app.monitoring.health import CAUSES, Health, Report
from app.monitoring.history import Sample
from app.placement.for_sale import MEASURES, ForSale, for_sale
from app.placement.sizes import RESOURCES
from app.reservations.location_view import LocationView
from app.reservations.model import Status
from app.reservations.refusal_counts import NO_SELLABLE_NODE, Refused
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # set for workers, which count into files there

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_OTHER_CAUSES = ("too_many_holds", "panel_unavailable", "database_unavailable", "busy")
_CAUSES = (*MEASURES, "labels", "rules", NO_SELLABLE_NODE, *_OTHER_CAUSES)
_BY_RESOURCE = ("location", "resource")


class Metrics:
    """Requests, sales and refusals are counted as they happen. The rest is read at each scrape."""

    def __init__(self, database: Database, views: ViewCache, health: Health) -> None:
        self._database, self._views, self._health = database, views, health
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
        self._sales = Counter(
            "roost_sales",
            "Reservations first paid for or fulfilled.",
            ["location"],
            registry=self._registry,
        )
        self._refusals = Counter(
            "roost_refusals",
            "Sales refused, under each of their causes.",
            ["location", "cause"],
            registry=self._registry,
        )

    def count_work(self, work: UnitOfWork) -> None:
        for location_id, sales in work.sold.items():
            self._sales.labels(location_id).inc(sales)
        for refused, times in work.refused.items():
            self.count_refusal(refused, times)

    def count_refusal(self, refused: Refused, times: int = 1) -> None:
        for cause in refused.causes:
            self._refusals.labels(refused.location_id, cause).inc(times)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._seconds.labels(route).observe(seconds)

    async def scrape(self) -> bytes:
        report = await self._health.report()
        gauges = list(_health_gauges(report, self._health.jobs.troubles()))
        if report.panel:  # The database can be read.
            with suppress(TryLater):
                gauges += await self._gauges()
        counted: Collector = self._registry
        if os.environ.get(SHARED_FOLDER):
            counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return generate_latest(counted) + generate_latest(_Fixed(gauges))

    async def _gauges(self) -> list[Metric]:
        views, freshness = await self._views.all()
        self._start_counters(views)
        stocks = {view.location.id: for_sale(view.fleet) for view in views}
        days = [
            (each.location_id, each.resource, each.days_to_full)
            for location_id, stock in stocks.items()
            for each in await forecast_of(self._database, location_id, stock)
            if each.days_to_full is not None
        ]
        alerts = await open_alerts(self._database)
        # Each receiver has a job of its name. What waits for a URL that has been removed is moot.
        queued = select(func.count()).where(among(outbox.c.channel, self._health.jobs.troubles()))
        async with self._database.autocommit() as connection:
            waiting = await connection.scalar(queued) or 0
        names = [(view.location.id, view.location.name, 1) for view in views]
        age = [((freshness.now - freshness.as_of).total_seconds(),)] if freshness.as_of else []
        return [
            *for_sale_gauges(stocks),
            *_use_gauges(views, freshness.now),
            *_alert_gauges(alerts),
            _gauge("location_info", "Each location's name.", ["location", "name"], names),
            _gauge("days_to_full", "Days until it is full; 0 once sold out.", _BY_RESOURCE, days),
            _gauge("mirror_age_seconds", "Time since the last good poll began.", [], age),
            _gauge("mirror_stale", "Whether sales have stopped for age.", [], [(freshness.stale,)]),
            _gauge(
                "outbox_waiting", "Webhooks and notifications not yet delivered.", [], [(waiting,)]
            ),
        ]

    def _start_counters(self, views: Sequence[LocationView]) -> None:
        """Show each series at 0, since `increase` misses the count with which one first appears."""
        for view in views:
            self._sales.labels(view.location.id)
            for cause in _CAUSES:
                self._refusals.labels(view.location.id, cause)


def _health_gauges(report: Report, jobs: Iterable[str]) -> Iterator[Metric]:
    causes = {problem.cause for problem in report.problems}
    failing = {problem.job for problem in report.problems}
    yield _gauge("database_up", "Whether the database takes writes.", [], [(not report.outage,)])
    problems = ((cause, cause in causes) for cause in CAUSES)
    yield _gauge("problem", "Whether /readyz names this cause.", ["cause"], problems)
    running = ((name, name not in failing) for name in jobs)
    yield _gauge("job_up", "Whether a background job does its work.", ["name"], running)


def for_sale_gauges(stocks: Mapping[str, ForSale]) -> Iterator[Metric]:
    places = stocks.items()
    gauges = [(key, *each) for key, stock in places for each in stock.gauges.items()]
    limits = ((key, measure, gauge.limit) for key, measure, gauge in gauges)
    yield _gauge("limit", "Limit of the sellable nodes.", _BY_RESOURCE, limits)
    room = ((key, measure, gauge.for_sale) for key, measure, gauge in gauges)
    yield _gauge("available", "Room that is for sale.", _BY_RESOURCE, room)
    largest = (
        (key, resource, most)
        for key, stock in places
        for resource, most in zip(RESOURCES, stock.largest, strict=True)
        if most is not None
    )
    yield _gauge("largest_fit", "The most that one order can get.", _BY_RESOURCE, largest)
    full = ((key, m, p / 100) for key, stock in places for m, p in stock.fullness().items())
    yield _gauge("full_ratio", "How full it is, as the capacity alerts judge.", _BY_RESOURCE, full)
    sold_out = ((key, stock.is_sold_out) for key, stock in places)
    yield _gauge("sold_out", "Whether no node can take a server.", ["location"], sold_out)
    selling = ((key, len(stock.selling)) for key, stock in places)
    yield _gauge("nodes_selling", "Nodes that can take a server.", ["location"], selling)
    nodes = (
        (key, str(is_open).lower(), sum(each.is_open == is_open for each in stock.nodes.values()))
        for key, stock in places
        for is_open in (True, False)
    )
    yield _gauge("nodes", "Nodes.", ["location", "sellable"], nodes)


def _use_gauges(views: Sequence[LocationView], now: datetime) -> Iterator[Metric]:
    samples = [(view.location.id, Sample.of(view, now)) for view in views]
    for part, meaning in (("allocated", "Taken by servers."), ("reserved", "Taken by holds.")):
        amounts = (
            (key, resource, amount)
            for key, sample in samples
            for resource, amount in zip(RESOURCES, getattr(sample, part), strict=True)
        )
        yield _gauge(part, meaning, _BY_RESOURCE, amounts)
    yield _gauge("servers", "Servers.", ["location"], ((k, each.servers) for k, each in samples))
    statuses = {v.location.id: Tally(hold.status for hold in v.holds.values()) for v in views}
    holds = (
        (key, status, counts[status])
        for key, counts in statuses.items()
        for status in (Status.PENDING, Status.CONFIRMED)
    )
    yield _gauge("holds", "Live holds.", ["location", "status"], holds)


def _alert_gauges(alerts: Sequence[Alert]) -> Iterator[Metric]:
    unanswered = [alert for alert in alerts if not alert.acknowledged_at]
    for name, meaning, chosen in (
        ("alerts", "Open alerts.", alerts),
        ("alerts_unacknowledged", "Open alerts that nobody has acknowledged.", unanswered),
    ):
        counts = Tally(alert.type for alert in chosen)
        yield _gauge(name, meaning, ["type"], ((each, counts[each]) for each in ALERT_TYPES))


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
