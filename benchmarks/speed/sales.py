"""Holds and availability: Roost, OpenStack Placement and the floor, in interleaved rounds."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from app.demo.panel import SimulatedPanel
from benchmarks import rig, shop
from benchmarks.load import Figures, Operation, Target, measure
from benchmarks.speed import floor, placement
from benchmarks.speed.mixed import mixed_load
from benchmarks.speed.report import Figure, Measure


class Case(NamedTuple):
    system: str
    nodes: int | None = None

    def __str__(self) -> str:
        return f"{self.system} at {self.nodes:,} nodes" if self.nodes else self.system


SMALL, LARGE = 50, 1000
FLOOR = Case("the floor")
TARGETS = (
    (Case("Roost", SMALL), Case("Placement", SMALL), {"holds": 30, "availability": 35}),
    (Case("Roost", LARGE), Case("Placement", LARGE), {"holds": 75, "availability": 170}),
    (Case("Roost", SMALL), FLOOR, {"holds": 0.7, "availability": 1}),
    (Case("Roost", LARGE), Case("Roost", SMALL), {"holds": 0.85, "availability": 0.9}),
)
MIXED_TAIL = Measure(f"p99 of the mixed load against that of holds, at {SMALL} nodes", at_most=3)


class Comparison:
    def __init__(self, cluster_url: str, seconds: float) -> None:
        self._rounds: dict[tuple[str, Case], list[Figures]] = defaultdict(list)
        self._cluster_url, self._seconds = cluster_url, seconds

    def run(self, case: Case, target: Target, **operations: Operation) -> None:
        rig.sql(self._cluster_url, "CHECKPOINT")  # so that none pays for another's writes
        for load, operation in operations.items():
            figures = measure(target, operation, self._seconds)
            self._rounds[load, case].append(figures)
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

    def figures(self) -> Iterator[Figure]:
        found = {key: Figures.median_of(each) for key, each in self._rounds.items()}
        for ours, theirs, targets in TARGETS:
            for load, target in targets.items():
                if (load, theirs) in found:
                    ratio = found[load, ours].per_second / found[load, theirs].per_second
                    yield Measure(f"{load.capitalize()}: {ours} against {theirs}", target), ratio
        small = Case("Roost", SMALL)
        yield MIXED_TAIL, found["mixed", small].p99_ms / found["holds", small].p99_ms
        for (load, case), each in sorted(found.items(), key=lambda item: item[0][0]):
            yield Measure(f"{load.capitalize()}: {case}, a second"), each.per_second
            if case.system == "Roost":
                yield Measure(f"{load.capitalize()}: {case}, p99 ms"), each.p99_ms


def sales(cluster_url: str, rounds: int, seconds: float, *, rival: bool) -> Iterator[Figure]:
    with ExitStack() as running:
        others = [(FLOOR, running.enter_context(floor.floor(cluster_url)), floor)]
        for nodes in (SMALL, LARGE) if rival else ():
            print(f"Setting Placement up with {nodes:,} nodes", file=sys.stderr)
            started = placement.placement(placement.install(), cluster_url, nodes)
            others.append((Case("Placement", nodes), running.enter_context(started), placement))
        comparison = Comparison(cluster_url, seconds)
        for _ in range(rounds):
            comparison.run_roost(SMALL)
            for case, target, system in others:
                comparison.run(case, target, holds=system.hold, availability=system.availability)
            comparison.run_roost(LARGE)
    return comparison.figures()
