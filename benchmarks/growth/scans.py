"""How many rows each page and job reads, by Postgres's own counters.

The application runs in this process without its background jobs, so that every row that is read
belongs to the one thing that was asked of it.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import asyncpg
import httpx

from app.db.paging import cursor_for
from app.events.feed import Event
from app.events.outbox import Channel, OutboxWorker
from app.main import create_app
from app.monitoring.alerts import review_alerts
from app.monitoring.history import take_samples
from app.monitoring.retention import prune, tidy
from app.monitoring.rollup import roll_up
from app.monitoring.statistics import PERIODS
from app.services import Services
from app.settings import Settings
from benchmarks.rig import bearer

# The share of each table that may be read. The longest period is half of an hourly table.
ALLOWED = {
    **dict.fromkeys(("reservations", "events", "idempotency_keys"), 0.05),
    **dict.fromkeys(("hourly_holds", "usage_samples", "refusals"), 0.55),
}
# A prepared statement may get either kind of plan.
PLANS = ("force_custom_plan", "force_generic_plan")

# An index does not count the entries that it passes over. So in a table that was not written to,
# the pages that its descents do not explain count as full of them.
_COUNTERS = """
    SELECT relname, '', 0, seq_tup_read, 0, n_tup_ins + n_tup_upd FROM pg_stat_user_tables
    UNION ALL
    SELECT i.relname, i.indexrelname, idx_scan, idx_tup_read,
        (idx_blks_hit + idx_blks_read - 5 * idx_scan) * (reltuples / greatest(relpages, 1))::int, 0
    FROM pg_stat_user_indexes AS i JOIN pg_statio_user_indexes USING (indexrelid)
    JOIN pg_class ON oid = indexrelid
"""
_OTHERS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Scan:
    """The rows of one table that one probe read."""

    kind: str
    probe: str
    table: str
    rows: int
    of: int

    @property
    def strain(self) -> float:
        """Over 1 is too much."""
        return self.rows / self.of / ALLOWED[self.table]


async def scans(url: str, plans: str) -> list[Scan]:
    """For a database that `past.make_up` has filled."""
    watcher = await asyncpg.connect(url)
    try:
        await watcher.execute(
            f"ALTER DATABASE {urlsplit(url).path[1:]} SET plan_cache_mode = {plans}"
        )
        sizes = {name: await watcher.fetchval(f"SELECT count(*) FROM {name}") for name in ALLOWED}
        old_id = await watcher.fetchval("SELECT id FROM reservations WHERE number = 2000")
        await watcher.close()  # which makes it report what it has read
        watcher = await asyncpg.connect(url)
        async with _application(url) as (services, http):
            probes: list[tuple[str, str, Work]] = [
                ("Sales", "hold, extend, confirm, cancel", partial(_trade, http)),
                *(
                    (kind, path, partial(_get, http, path))
                    for kind, path in _pages(old_id, sizes["reservations"])
                ),
                *(("Background jobs", name, job) for name, job in _jobs(services).items()),
            ]
            found = []
            before = await _counters(watcher, services)
            for kind, name, work in probes:
                await work()
                after = await _counters(watcher, services)
                rows, before = _rows_read(before, after), after
                found += [Scan(kind, name, table, rows[table], of) for table, of in sizes.items()]
            return found
    finally:
        await watcher.execute(f"ALTER DATABASE {urlsplit(url).path[1:]} RESET plan_cache_mode")
        await watcher.close()


def _pages(old_id: str, count: int) -> Iterator[tuple[str, str]]:
    for period in PERIODS:  # First, while there are events that have no number yet.
        yield "Statistics", f"/v1/admin/stats?period={period}"
    yield "Statistics", "/v1/admin/stats?period=90d&location=us"
    filters = {
        "client": "shop former rare nobody",
        "status": "pending confirmed fulfilled expired cancelled",
        "location": "us retired tiny unopened",
        "node_id": "7 400 500 999",
        "at_risk": "true false node_gone",
        "customer": "reseller c-700 nobody",
        "external_id": "order-2000 nothing",
        "plan": "nothing",
        "shortfall": "true false",
        "since": "2000-01-01 2999-01-01",
        "until": "2000-01-01",
        "cursor": cursor_for("reservations", count // 2),
        "client=gateway&status=cancelled&location": "us tiny",
        "client=former&status=pending&node_id": "400",
        "status=cancelled&node_id": "7 999",
    }
    yield "Lists", "/v1/admin/reservations"
    yield "Lists", f"/v1/admin/reservations/{old_id}"
    for name, values in filters.items():
        yield from (("Lists", f"/v1/admin/reservations?{name}={each}") for each in values.split())
    halfway = f"after={cursor_for('events', count)}"
    for query in (
        "",
        halfway,
        "type=reservation.created",
        "type=nothing",
        "actor=rare",
        "actor=nobody",
        f"type=reservation.cancelled&after={cursor_for('events', 2 * count)}",
        f"reservation_id={old_id}",
        "reservation_id=nothing&type=reservation.created",
    ):
        yield "The event feed", f"/v1/admin/events?{query}"
    for path in ("/metrics", "/v1/admin/alerts", "/v1/admin/forecast"):
        yield "Metrics, alerts, forecast", path
    searches = (
        "order-2000",
        "reseller",
        old_id[:12],
        "inv/",
        "2000",
        "nothing",
        "zz&status=cancelled",
    )
    for page in (
        "",
        "locations/us?period=90d",
        "demand?period=90d",
        "explain?location=eu&memory=1&external_id=order-2000",
        "reservations",
        f"reservations/{old_id}",
        *(
            f"activity?{query}"
            for query in ("", "actor=former", "actor=nobody", "type=key.created")
        ),
        "activity?actor=shop&type=policy.changed",
        *(f"reservations?q={text}" for text in searches),
    ):
        yield "The dashboard", f"/dashboard/{page}"


def _jobs(services: Services) -> dict[str, Work]:
    async def discard(event: Event, reached: object) -> None:
        pass

    database = services.database
    return {
        "alerts": partial(review_alerts, database, services.views),
        "samples": partial(take_samples, database, services.views),
        "expiry": services.writer.expire,
        "tidying": partial(tidy, database),
        "outbox": OutboxWorker(database, Channel("webhook", "", discard)).run_once,
        "roll-up": partial(roll_up, database),
        "pruning": partial(prune, database),
    }


@asynccontextmanager
async def _application(url: str) -> AsyncIterator[tuple[Services, httpx.AsyncClient]]:
    key = secrets.token_hex(16)
    settings = {"admin_key": key, "max_staleness": 3600, "panel_public_url": "https://panel.test"}
    app = create_app(Settings.model_validate(settings), url)
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(
        transport=transport, base_url="http://localhost", headers=bearer(key)
    ) as http:
        await http.post("/dashboard/sign-in", data={"key": key})
        try:
            yield app.state.services, http
        finally:
            await app.state.services.database.close()


async def _trade(http: httpx.AsyncClient) -> None:
    """It leaves something live, and something that the roll-up has not seen."""
    order = {"location": "eu", "memory": 1024, "disk": 1024}
    for action in ("extend", "confirm", "cancel"):
        key = {"Idempotency-Key": secrets.token_hex(16)}
        reply = await http.post("/v1/reservations", json=order, headers=key)
        hold = reply.raise_for_status().json()
        body = {"external_id": hold["id"]} if action == "confirm" else {}
        (await http.post(f"/v1/reservations/{hold['id']}/{action}", json=body)).raise_for_status()


async def _get(http: httpx.AsyncClient, path: str) -> None:
    (await http.get(path)).raise_for_status()


Counters = dict[
    tuple[str, str], list[int]
]  # by table and index: descents, rows, pages' worth, writes


async def _counters(watcher: asyncpg.Connection, services: Services) -> Counters:
    await services.database.close()  # A backend reports at once only when it ends.
    while await watcher.fetchval(_OTHERS):
        await asyncio.sleep(0.002)
    return {(table, index): counts for table, index, *counts in await watcher.fetch(_COUNTERS)}


def _rows_read(before: Counters, after: Counters) -> Counter[str]:
    change = {key: [b - a for a, b in zip(before[key], after[key], strict=True)] for key in after}
    read: Counter[str] = Counter()
    for (table, _), (descents, rows, pages_worth, _) in change.items():
        was_written = change[table, ""][-1]
        read[table] += max(rows, pages_worth) if descents and not was_written else rows
    return read
