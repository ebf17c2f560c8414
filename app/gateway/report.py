"""Summing up what `observe` has seen."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select

from app.db.engine import Database
from app.db.tables import events


@dataclass(slots=True)
class Tally:
    seen: int = 0
    refused: int = 0  # by Roost, had it been enforcing
    oversold: int = 0
    elsewhere: int = 0
    unjudged: int = 0

    def add(self, observed: dict[str, Any]) -> None:
        self.seen += 1
        self.refused += observed["would"] == "refuse"
        self.oversold += observed["oversold"]
        self.elsewhere += observed["elsewhere"]
        self.unjudged += observed["would"] == "unknown"


@dataclass(slots=True)
class Report:
    since: datetime | None = None  # the first call counted
    orders: Tally = field(default_factory=Tally)
    resizes: Tally = field(default_factory=Tally)
    refused_for: Counter[str] = field(default_factory=Counter)
    oversold_nodes: Counter[int] = field(default_factory=Counter)


async def observed_report(database: Database, days: int) -> Report:
    query = (
        select(events.c.at, events.c.data)
        .where(events.c.type == "gateway.observed", events.c.reservation_id.is_(None))
        # The planner uses no index against a clock that keeps moving.
        .where(events.c.at > func.now() - timedelta(days=days))
        .order_by(events.c.id)
    )
    async with database.autocommit() as connection:
        rows = await connection.execute(query)
    report = Report()
    tallies = {"create": report.orders, "build": report.resizes}
    for at, observed in rows:
        if tally := tallies.get(observed["call"]):
            tally.add(observed)
            report.since = report.since or at
            if observed["would"] == "refuse":
                report.refused_for.update(observed["limited_by"] or ["other"])
            if observed["oversold"]:
                report.oversold_nodes[observed["node_id"]] += 1
    return report
