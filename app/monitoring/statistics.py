"""What was asked for in a period: how much became a sale, and how much was turned away."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from app.db.engine import Database, now
from app.db.tables import refusals
from app.monitoring.rollup import count_by_hour
from app.placement.sizes import RESOURCES
from app.reservations.model import Status
from app.reservations.refusal_counts import NO_SELLABLE_NODE
from app.stock.statistics import PlanFigures, figures_by_plan
from app.times import hour_of

PERIODS = {
    "24h": timedelta(hours=24),
    "7d": timedelta(days=7),
    "30d": timedelta(days=30),
    "90d": timedelta(days=90),
}
CONVERTED = (Status.CONFIRMED, Status.FULFILLED)


@dataclass(frozen=True, slots=True)
class Refused:
    total: int
    by_reason: dict[str, int]  # one refusal may have several
    by_memory: dict[int, int]  # by MiB asked for, rounded up to a power of two


@dataclass(slots=True)
class Bucket:
    at: datetime
    holds: int = 0
    converted: int = 0
    refused: int = 0


@dataclass(frozen=True, slots=True)
class Statistics:
    total: int
    by_status: dict[str, int]
    conversion_rate: float | None  # percent of the holds that are no longer pending
    average_resources: dict[str, float | None]
    refused: Refused
    series: list[Bucket]
    by_plan: list[PlanFigures]


async def statistics(
    database: Database, period: timedelta, location_id: str | None = None
) -> Statistics:
    refusal = refusals.c
    async with database.snapshot() as connection:
        until = await now(connection)
        hours = await count_by_hour(connection, until - period, until, location_id)
        refused = select(refusal.hour, refusal.limited_by, refusal.memory, refusal["count"]).where(
            refusal.hour >= hour_of(until - period)
        )
        if location_id is not None:
            refused = refused.where(refusal.location_id == location_id)
        refusal_rows = await connection.execute(refused)
        by_plan = await figures_by_plan(connection, until - period, until, location_id)

    series = _Series(until, period)
    sums: Counter[str] = Counter()
    for hour, counts in hours.items():
        sums.update(counts)
        series.at(hour).holds += sum(counts[status] for status in Status)
        series.at(hour).converted += sum(counts[status] for status in CONVERTED)
    by_reason: Counter[str] = Counter()
    by_memory: Counter[int] = Counter()
    for hour, limited_by, memory, count in refusal_rows:
        by_reason.update(dict.fromkeys(limited_by or [NO_SELLABLE_NODE], count))
        by_memory[memory] += count
        series.at(hour).refused += count

    by_status = {status.value: sums[status] for status in Status}
    total = sum(by_status.values())
    decided = total - by_status[Status.PENDING] - by_status[Status.WAITING]
    converted = sum(by_status[status] for status in CONVERTED)
    return Statistics(
        total,
        by_status,
        round(100 * converted / decided, 2) if decided else None,
        {name: round(sums[name] / total, 2) if total else None for name in RESOURCES},
        Refused(by_memory.total(), dict(by_reason.most_common()), dict(sorted(by_memory.items()))),
        series.buckets,
        by_plan,
    )


class _Series:
    """Hours for a day and days for anything longer, with no gaps."""

    def __init__(self, until: datetime, period: timedelta) -> None:
        hourly = period <= PERIODS["24h"]
        self._step = timedelta(hours=1 if hourly else 24)
        self._first = hour_of(until - period) if hourly else hour_of(until - period).replace(hour=0)
        count = (until - self._first) // self._step + 1
        self.buckets = [Bucket(self._first + index * self._step) for index in range(count)]

    def at(self, moment: datetime) -> Bucket:
        return self.buckets[min((moment - self._first) // self._step, len(self.buckets) - 1)]
