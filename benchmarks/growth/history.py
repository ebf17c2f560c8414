"""Holds and reads on a database with a long history."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from operator import attrgetter
from statistics import median

from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.growth import past
from benchmarks.growth.report import Result, progress, table
from benchmarks.growth.scans import ALLOWED, PLANS, scans
from benchmarks.load import Figures, measure

NODES = 50
LEAST_RATIO = 0.8

_END_LIVE_HOLDS = """
    WITH ports AS (DELETE FROM held_ports)
    UPDATE reservations SET status = 'cancelled', expires_at = NULL
    WHERE status IN ('pending', 'confirmed')
"""


def history(cluster_url: str, reservations: int, rounds: int, seconds: float) -> Iterator[str]:
    with SimulatedPanel() as panel:
        panel.rate_limit = None  # Each new Roost starts a budget of its own.
        shop.add_roomy_nodes(panel, NODES)
        past.add_locations(panel)
        url = _with_history(cluster_url, panel, reservations)
        yield table(f"Most rows read, with {reservations:,} reservations", _rows_read(url))

        empty, full = [], []
        for _ in range(rounds):
            new_url = rig.new_database(cluster_url)
            empty.append(_holds(panel, new_url, seconds))
            rig.drop_database(cluster_url, new_url)
            rig.sql(url, _END_LIVE_HOLDS)
            rig.sql(url, "VACUUM reservations, held_ports")
            full.append(_holds(panel, url, seconds))
            progress(f"Holds a second: {empty[-1].per_second:.0f}, then {full[-1].per_second:.0f}")
    ratio = median(each.per_second for each in full) / median(each.per_second for each in empty)
    results = [
        Result("On an empty database", speed(empty)),
        Result(f"With {reservations:,} finished reservations", speed(full)),
        Result("Ratio", f"{ratio:.2f}", f"{LEAST_RATIO}", ratio >= LEAST_RATIO),
    ]
    yield table("Holds a second", results)
    yield table("Upgrading", [Result("From the first schema", f"{_migration_seconds(url):.0f} s")])


def _migration_seconds(url: str) -> float:
    """Take the database back to release 0.1.0's schema, and time `roost migrate`."""
    variables = rig.environment({"ROOST_DATABASE_URL": url})
    downgrade = [sys.executable, "-m", "alembic", "downgrade", "0001"]
    subprocess.run(downgrade, env=variables, check=True)
    rig.sql(url, "VACUUM ANALYZE")
    rig.sql(url, "CHECKPOINT")
    began = time.monotonic()
    subprocess.run([*rig.ROOST, "migrate"], env=variables, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def _with_history(cluster_url: str, panel: SimulatedPanel, reservations: int) -> str:
    began, url = time.monotonic(), rig.new_database(cluster_url)
    with rig.roost(panel, url) as roost:
        order = {"location": shop.LOCATION, "memory": 1024, "cpu": 100, "disk": 10240}
        roost.admin.post("/v1/reservations", json=order).raise_for_status()
    past.make_up(url, reservations)
    [(size,)] = rig.sql(url, "SELECT pg_size_pretty(pg_database_size(current_database()))")
    progress(f"Made up {size} of history in {time.monotonic() - began:.0f} seconds")
    return url


def _rows_read(url: str) -> Iterator[Result]:
    """For each kind of page and each allowance, the probe that came nearest to it."""
    found = [scan for plans in PLANS for scan in asyncio.run(scans(url, plans))]
    for kind, allowed in dict.fromkeys((scan.kind, ALLOWED[scan.table]) for scan in found):
        alike = (scan for scan in found if (scan.kind, ALLOWED[scan.table]) == (kind, allowed))
        if (worst := max(alike, key=attrgetter("strain"))).rows:
            figure = f"{worst.rows:,} of {worst.of:,} `{worst.table}`"
            yield Result(f"{kind}: `{worst.probe}`", figure, f"{allowed:.0%}", worst.strain <= 1)


def _holds(panel: SimulatedPanel, url: str, seconds: float) -> Figures:
    with rig.roost(panel, url) as roost:
        shop.limit_cpu(roost)
        roost.admin.post("/v1/admin/sync").raise_for_status()  # so that no read is under way
        rig.sql(url, "CHECKPOINT")
        return measure(roost.store, shop.hold, seconds)


def speed(rounds: list[Figures]) -> str:
    middle, rates = Figures.median_of(rounds), [each.per_second for each in rounds]
    return (
        f"{middle.per_second:,.0f} ({min(rates):,.0f} to {max(rates):,.0f}); "
        f"p50 {middle.p50_ms:.0f} ms, p99 {middle.p99_ms:.0f} ms"
    )
