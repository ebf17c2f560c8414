"""Full reads of a large fleet. The simulated panel has this process to itself."""

import re
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from threading import Event
from typing import Any

import psutil

from app.demo.panel import SimulatedPanel
from app.demo.panel.messages import Call, Reply
from app.settings import Settings
from benchmarks import rig, shop
from benchmarks.growth.buyer import buying
from benchmarks.growth.report import Result, progress, table

SERVERS_PER_NODE = 50
PORTS_PER_NODE = 200
ROUNDS = 3
LIFTED = {"panel_budget": 1_000_000, "full_sync_interval": 3600}

MOST_SECONDS = 60
MOST_TIMES_A_TENTH = 12
MOST_MEGABYTES = 400
LONGEST_WAIT_SECONDS = 1
REPORTING_SECONDS = 11  # within which an idle Postgres backend has reported what it wrote
BOOKKEEPING = {"panel_requests", "panel_state", "sync_lease", "feed_cursors", "usage_samples"}


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    roost_cpu: float
    panel_cpu: float

    def __str__(self) -> str:
        cpu = f"Roost {self.roost_cpu:.1f} s, the panel {self.panel_cpu:.1f} s"
        return f"{self.seconds:.1f} s (CPU: {cpu})"


def with_budget_lifted(cluster_url: str, nodes: int) -> Iterator[str]:
    firsts: dict[int, list[Cost]] = {nodes // 10: [], nodes: []}
    with _panel(nodes // 10) as small, _panel(nodes) as large:
        small.rate_limit = large.rate_limit = None
        for _ in range(ROUNDS):
            for panel in (small, large):
                with _first_read(cluster_url, panel, **LIFTED) as (_, _, cost):
                    firsts[len(panel.nodes)].append(cost)
        tenth, whole = (sorted(each)[ROUNDS // 2] for each in firsts.values())
        ratio = whole.seconds / tenth.seconds
        results = [
            Result("The first full read", str(whole), "60 s", whole.seconds < MOST_SECONDS),
            Result("The same, of a tenth of the fleet", str(tenth)),
            Result("Ratio", f"{ratio:.1f}", str(MOST_TIMES_A_TENTH), ratio <= MOST_TIMES_A_TENTH),
        ]
        with _first_read(cluster_url, large, **LIFTED) as (roost, url, _):
            results += [*_unchanged(roost, url), *_sales_during_a_read(roost, large), _peak(roost)]
    yield table(f"{_size(large)}, budget lifted", results)


def within_default_budget(cluster_url: str, nodes: int) -> Iterator[str]:
    budget = Settings.model_fields["panel_budget"].default
    with _panel(nodes) as panel, _first_read(cluster_url, panel) as (roost, _, first):
        results = [Result("The first full read", str(first))]
        results += [*_sales_during_a_read(roost, panel), _peak(roost)]
        times = [call.at for call in panel.requests]
    most = max(bisect_right(times, start + 60) - index for index, start in enumerate(times))
    results.append(Result("Most requests in any minute", str(most), str(budget), most <= budget))
    yield table(f"{_size(panel)}, default budget", results)


def _panel(nodes: int) -> SimulatedPanel:
    panel = SimulatedPanel()
    for _ in range(nodes):
        node = panel.add_node(shop.NODE_MEMORY, shop.NODE_DISK, ports=PORTS_PER_NODE)
        for port in panel.allocations_on(node)[:SERVERS_PER_NODE]:
            panel.add_server(node, external_id=f"order-{port.id}", allocations=[port.id])
    return panel


def _size(panel: SimulatedPanel) -> str:
    ports = len(panel.nodes) * PORTS_PER_NODE
    return f"{len(panel.nodes):,} nodes, {len(panel.servers):,} servers, {ports:,} ports"


@contextmanager
def _first_read(
    cluster_url: str, panel: SimulatedPanel, **settings: Any
) -> Iterator[tuple[rig.Roost, str, Cost]]:
    """The panel keeps its first reply back until Roost has started, so that is not timed."""
    url, started = rig.new_database(cluster_url), Event()

    def keep_back(call: Call, reply: Reply) -> None:
        started.wait(rig.READY_SECONDS)

    def until_ready() -> None:
        started.set()
        while roost.admin.get("/readyz").status_code != 200:
            time.sleep(0.05)

    panel.interceptor = keep_back
    with rig.roost(panel, url, ready="/healthz", **settings) as roost:
        cost = _cost_of(roost, until_ready)
        progress(f"First read of {len(panel.nodes):,} nodes: {cost}")
        _require_mirrored(url, panel)
        yield roost, url, cost
    rig.drop_database(cluster_url, url)


def _require_mirrored(url: str, panel: SimulatedPanel) -> None:
    for name in ("nodes", "servers", "allocations"):
        [(count,)] = rig.sql(url, f"SELECT count(*) FROM {name}")
        if count != len(getattr(panel, name)):
            raise RuntimeError(f"The mirror has {count} {name}, which is not what the panel has.")


def _read_again(roost: rig.Roost) -> Cost:
    return _cost_of(
        roost, lambda: roost.admin.post("/v1/admin/sync", timeout=600).raise_for_status()
    )


def _cost_of(roost: rig.Roost, work: Callable[[], object]) -> Cost:
    began, roost_cpu, panel_cpu = time.monotonic(), _cpu(roost), time.process_time()
    work()
    return Cost(time.monotonic() - began, _cpu(roost) - roost_cpu, time.process_time() - panel_cpu)


def _unchanged(roost: rig.Roost, url: str) -> Iterator[Result]:
    _wait_for_first_checks(url)
    rig.sql(url, "VACUUM ANALYZE")  # or autovacuum's writes for the first read would count
    before = _rows_written(url)
    [(start,)] = rig.sql(url, "SELECT pg_current_wal_insert_lsn()")
    cost = _read_again(roost)
    [(end,)] = rig.sql(url, "SELECT pg_current_wal_insert_lsn()")
    written = _rows_written(url) - before
    progress(f"Rows written during an unchanged read: {dict(written)}")
    others = sum(count for name, count in written.items() if name not in BOOKKEEPING)
    yield Result("A full read that finds no change", str(cost))
    yield Result("Rows of the mirror or of sales that it writes", str(others), "0", others == 0)
    yield Result("Rows for the budget, lease and times of reads", str(written.total() - others))
    yield Result("Its write-ahead log", f"{(end - start) / 1000:,.0f} kB")


def _wait_for_first_checks(url: str) -> None:
    """Each node's first check of its Wings stores a verdict, which is no write of a read's."""
    unchecked = "SELECT id FROM nodes EXCEPT SELECT node_id FROM node_checks"
    deadline = time.monotonic() + rig.READY_SECONDS
    while rig.sql(url, unchecked):
        if time.monotonic() > deadline:
            raise RuntimeError("Some nodes were never checked.")
        time.sleep(1)


def _rows_written(url: str) -> Counter[str]:
    time.sleep(REPORTING_SECONDS)
    counts = "SELECT relname, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables"
    return Counter(dict(rig.sql(url, counts)))


def _sales_during_a_read(roost: rig.Roost, panel: SimulatedPanel) -> Iterator[Result]:
    """Every node gets a new port first, so that each page of the read has to lock and write."""
    with buying(roost.store) as sales:
        for node in panel.nodes.values():
            panel.add_ports(node, 1)
        cost = _read_again(roost)
    longest, failed = max(sales.waits), len(sales.failures)
    waits = f"{longest * 1000:,.0f} ms (median {median(sales.waits) * 1000:.0f} ms)"
    yield Result("A full read that changes every node, during sales", str(cost))
    yield Result(
        "Holds refused meanwhile", f"{failed} of {failed + len(sales.waits):,}", "0", not failed
    )
    yield Result("Longest wait for a hold", waits, "1 s", longest < LONGEST_WAIT_SECONDS)


def _peak(roost: rig.Roost) -> Result:
    """Linux keeps each process's peak, which sampling would miss."""
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in _processes(roost))
    peak = max(map(int, re.findall(r"VmHWM:\s+(\d+) kB", statuses))) * 1024 / 1e6
    return Result("Peak memory of a process", f"{peak:.0f} MB", "400 MB", peak <= MOST_MEGABYTES)


def _cpu(roost: rig.Roost) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in _processes(roost))


def _processes(roost: rig.Roost) -> list[psutil.Process]:
    parent = psutil.Process(roost.process.pid)
    return [parent, *parent.children(recursive=True)]
