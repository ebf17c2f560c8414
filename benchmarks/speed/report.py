"""Each figure's median over the runs, with its range and its target, as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple


class Measure(NamedTuple):
    name: str
    at_least: float | None = None
    at_most: float | None = None

    def verdict(self, value: float) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least}{'' if value >= self.at_least else ': **missed**'}"
        if self.at_most is not None:
            return f"at most {self.at_most}{'' if value <= self.at_most else ': **missed**'}"
        return ""


Figure = tuple[Measure, float]


def collected(figures: Iterable[Figure]) -> dict[Measure, list[float]]:
    values = defaultdict(list)
    for measure, value in figures:
        values[measure].append(value)
    return values


def medians(figures: Iterable[Figure]) -> dict[Measure, float]:
    return {measure: median(values) for measure, values in collected(figures).items()}


def table(title: str, figures: Iterable[Figure]) -> Iterator[str]:
    yield f"| {title} | Median | Range | Target |"
    yield "|---|--:|--:|---|"
    for measure, values in collected(figures).items():
        middle, spread = median(values), f"{_rounded(min(values))} to {_rounded(max(values))}"
        yield f"| {measure.name} | {_rounded(middle)} | {spread} | {measure.verdict(middle)} |"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"
