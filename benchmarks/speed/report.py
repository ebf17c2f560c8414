"""The rounds' medians, and the ratios against their targets, as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.load import Figures


class Case(NamedTuple):
    system: str
    nodes: int | None = None

    def __str__(self) -> str:
        return f"{self.system}, {self.nodes:,} nodes" if self.nodes else self.system


SMALL, LARGE = 50, 1000
FLOOR = Case("The floor")
TARGETS = (
    (Case("Roost", SMALL), Case("Placement", SMALL), {"holds": 20, "availability": 20}),
    (Case("Roost", LARGE), Case("Placement", LARGE), {"holds": 60, "availability": 100}),
    (Case("Roost", SMALL), FLOOR, {"holds": 0.5, "availability": 0.7}),
    (Case("Roost", LARGE), Case("Roost", SMALL), {"holds": 0.7, "availability": 0.7}),
)

Rounds = Mapping[tuple[str, Case], Sequence[Figures]]


def report(rounds: Rounds) -> Iterator[str]:
    medians = {key: Figures.median_of(each) for key, each in rounds.items()}
    yield "| Load | System | A second | Slowest to fastest round | p50 ms | p99 ms |"
    yield "|---|---|--:|--:|--:|--:|"
    for load, case in sorted(rounds, key=lambda key: key[0]):
        rates, median = [each.per_second for each in rounds[load, case]], medians[load, case]
        yield (
            f"| {load.capitalize()} | {case} | {median.per_second:,.0f} "
            f"| {min(rates):,.0f} to {max(rates):,.0f} "
            f"| {median.p50_ms:,.1f} | {median.p99_ms:,.1f} |"
        )
    yield ""
    yield "| This | Against | Holds (target) | Availability (target) |"
    yield "|---|---|--:|--:|"
    for ours, theirs, targets in TARGETS:
        if ("holds", theirs) in medians:
            cells = (
                _judged(medians[load, ours].per_second / medians[load, theirs].per_second, target)
                for load, target in targets.items()
            )
            yield f"| {ours} | {theirs} | {' | '.join(cells)} |"


def _judged(ratio: float, target: float) -> str:
    return f"{ratio:.3g}x ({target}x{'' if ratio >= target else ', **missed**'})"
