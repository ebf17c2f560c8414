"""Measure Roost, OpenStack Placement and the floor in turn, and print Markdown tables."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from app.db.embedded import throwaway_cluster
from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.load import Figures, Operation, Target, measure
from benchmarks.speed import floor, placement
from benchmarks.speed.gateway import gateway_report
from benchmarks.speed.mixed import mixed_load
from benchmarks.speed.report import FLOOR, LARGE, SMALL, Case, report
from benchmarks.speed.stock import stock_report


class Comparison:
    def __init__(self, cluster_url: str, seconds: float) -> None:
        self.rounds: dict[tuple[str, Case], list[Figures]] = defaultdict(list)
        self._cluster_url, self._seconds = cluster_url, seconds

    def run(self, case: Case, target: Target, **operations: Operation) -> None:
        rig.sql(self._cluster_url, "CHECKPOINT")  # so that none pays for another's writes
        for load, operation in operations.items():
            figures = measure(target, operation, self._seconds)
            self.rounds[load, case].append(figures)
            print(f"{case}, {load}: {figures.per_second:,.0f} a second", file=sys.stderr)

    def run_roost(self, nodes: int) -> None:
        """A new Roost for each round, as its background jobs would slow the others' turns."""
        database_url = rig.new_database(self._cluster_url)
        with SimulatedPanel() as panel:
            shop.add_roomy_nodes(panel, nodes)
            with rig.roost(panel, database_url) as roost:
                shop.limit_cpu(roost)
                loads = {"holds": shop.hold, "availability": shop.availability}
                self.run(Case("Roost", nodes), roost.store, **loads, mixed=mixed_load(panel))
        rig.drop_database(self._cluster_url, database_url)


def compare(cluster_url: str, options: argparse.Namespace) -> Comparison:
    with ExitStack() as running:
        others = [(FLOOR, running.enter_context(floor.floor(cluster_url)), floor)]
        for nodes in () if options.no_placement else (SMALL, LARGE):
            print(f"Setting Placement up with {nodes:,} nodes", file=sys.stderr)
            rival = placement.placement(placement.install(), cluster_url, nodes)
            others.append((Case("Placement", nodes), running.enter_context(rival), placement))
        comparison = Comparison(cluster_url, options.seconds)
        for _ in range(options.rounds):
            comparison.run_roost(SMALL)
            for case, target, system in others:
                comparison.run(case, target, holds=system.hold, availability=system.availability)
            comparison.run_roost(LARGE)
    return comparison


PARTS: dict[str, Callable[[str, argparse.Namespace], Iterable[str]]] = {
    "sales": lambda url, options: report(compare(url, options).rounds),
    "stock": lambda url, options: stock_report(url, options.rounds, options.seconds),
    "gateway": lambda url, options: gateway_report(url, options.rounds),
}


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.speed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5, help="for each load in each round")
    parser.add_argument("--no-placement", action="store_true")
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    options = parser.parse_args()

    with throwaway_cluster(durable=True) as cluster_url:
        for part in [options.only] if options.only else PARTS:
            print(*PARTS[part](cluster_url, options), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
