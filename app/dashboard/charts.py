"""The geometry of charts. Each is drawn in a box of 100 by 100, which the page stretches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from app.monitoring.history import Sample
from app.monitoring.statistics import Bucket
from app.placement.sizes import RESOURCES

MOST_POINTS = 240


@dataclass(frozen=True, slots=True)
class Trend:
    resource: str
    top: float
    first: int
    last: int
    used: str  # SVG points
    limit: str  # empty if it was ever unchecked
    since: datetime
    until: datetime


@dataclass(frozen=True, slots=True)
class Column:
    bucket: Bucket
    x: float
    width: float
    parts: list[tuple[str, float, float]]  # kind, y, height


def trends(samples: Sequence[Sample]) -> list[Trend]:
    if len(samples) < 2:
        return []
    step = math.ceil(len(samples) / MOST_POINTS)
    kept = [*samples[:-1:step], samples[-1]]
    return [_trend(kept, resource) for resource in (*RESOURCES, "ports")]


def _reading(sample: Sample, resource: str) -> tuple[int, int | None]:
    limit = sample.ports if resource == "ports" else getattr(sample.limit, resource)
    return sample.used(resource), limit


def _trend(samples: Sequence[Sample], resource: str) -> Trend:
    used, limits = zip(*(_reading(sample, resource) for sample in samples), strict=True)
    if None in limits:
        limits = ()
    top = max(*used, *limits, 1)
    since, until = samples[0].at, samples[-1].at

    def points(values: Sequence[int]) -> str:
        return " ".join(
            f"{100 * ((sample.at - since) / (until - since)):.2f},{100 - 100 * value / top:.2f}"
            for sample, value in zip(samples, values, strict=False)
        )

    return Trend(resource, top, used[0], used[-1], points(used), points(limits), since, until)


def columns(series: Sequence[Bucket]) -> tuple[int, list[Column]]:
    """The top of the scale, and one stacked column for each bucket."""
    tallest = max((bucket.holds + bucket.refused for bucket in series), default=0)
    step = 2 * 10 ** max(0, len(str(tallest)) - 2)
    top = max(1, math.ceil(tallest / step)) * step
    slot, drawn = 100 / max(1, len(series)), []
    for index, bucket in enumerate(series):
        counts = {
            "converted": bucket.converted,
            "unconverted": max(0, bucket.holds - bucket.converted),
            "refused": bucket.refused,
        }
        y, parts = 100.0, []
        for kind, number in counts.items():
            if height := 100 * number / top:
                y -= height
                parts.append((kind, round(y, 2), round(height, 2)))
        drawn.append(Column(bucket, round((index + 0.15) * slot, 2), round(0.7 * slot, 2), parts))
    return top, drawn
