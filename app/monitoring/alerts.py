"""Raising, acknowledging and clearing alerts: each once, however many replicas look."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex, acquire, among, now
from app.db.tables import alerts
from app.events.feed import Event, record
from app.monitoring.alert_kinds import ALERT_KINDS, AlertKind, Condition
from app.monitoring.conditions import conditions
from app.monitoring.floods import Flood, judge_floods
from app.placement.wording import count, listed
from app.reservations.unit_of_work import SYSTEM
from app.reservations.view_cache import ViewCache

REVIEW_SECONDS = 3
EXAMPLES_IN_A_DIGEST = 5
ALERT_TYPES = tuple(ALERT_KINDS)


@dataclass(frozen=True, slots=True)
class Alert:
    type: str
    subject: str
    location_id: str | None
    message: str
    data: dict[str, Any]
    raised_at: datetime
    id: str = field(default_factory=lambda: f"alt_{secrets.token_hex(12)}")  # new at each raising
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None

    @property
    def kind(self) -> AlertKind:
        return ALERT_KINDS[self.type]

    @property
    def advice(self) -> str:
        """Its type's advice, unless its condition knows better."""
        return str(self.data.get("advice", self.kind.advice))

    def document(self) -> dict[str, Any]:
        """Return what its events say of it."""
        own = {name: getattr(self, name) for name in ("id", "subject", "location_id", "message")}
        return _about_type(self.type) | own | self.data

    def updated_to(self, condition: Condition) -> "Alert":
        """Return it with the latest facts. For a new `reason`, it asks for attention again."""
        current = replace(self, **asdict(condition))
        if self.data.get("reason") in (None, current.data.get("reason")):
            return current
        return replace(current, acknowledged_at=None, acknowledged_by=None)


async def open_alerts(database: Database) -> list[Alert]:
    """Return them gravest first, and then oldest first."""
    async with database.autocommit() as connection:
        found = await _read(connection)
    return sorted(
        found, key=lambda each: (ALERT_TYPES.index(each.type), each.raised_at, each.subject)
    )


async def acknowledge(database: Database, ids: Collection[str], actor: str) -> list[Alert]:
    """Acknowledge those of these alerts that are open, and return them. A repeat is harmless."""
    chosen = among(alerts.c.id, ids)
    async with database.transaction() as connection:
        await acquire(connection, Mutex.ALERTS)
        at = await now(connection)
        newly = await connection.execute(
            update(alerts)
            .where(chosen, alerts.c.acknowledged_at.is_(None))
            .values(acknowledged_at=at, acknowledged_by=actor)
            .returning(alerts)
        )
        documents = [Alert(**row._mapping).document() for row in newly]
        await record(
            connection, [Event("alert.acknowledged", at, actor, None, d) for d in documents]
        )
        return [
            Alert(**row._mapping) for row in await connection.execute(select(alerts).where(chosen))
        ]


async def review_alerts(database: Database, views: ViewCache) -> None:
    """Raise, update and clear alerts, so that the open ones match what is wrong now."""
    async with database.transaction() as connection:
        # They are read under the lock, so a slow replica cannot undo what a quick one saw.
        if not await connection.scalar(select(func.pg_try_advisory_xact_lock(Mutex.ALERTS.value))):
            return
        before = {(alert.type, alert.subject): alert for alert in await _read(connection)}
        found, freshness = await views.all()
        after = {
            each.key: before[each.key].updated_to(each)
            if each.key in before
            else Alert(**asdict(each), raised_at=freshness.now)
            for each in await conditions(connection, found, freshness, before)
        }
        outdated = [alert.id for key, alert in before.items() if after.get(key) != alert]
        if outdated:
            await connection.execute(delete(alerts).where(among(alerts.c.id, outdated)))
        if rows := [asdict(alert) for key, alert in after.items() if before.get(key) != alert]:
            await connection.execute(insert(alerts), rows)
        raised = [alert for key, alert in after.items() if key not in before]
        cleared = [alert for key, alert in before.items() if key not in after]
        await _announce(connection, raised, cleared, after.values(), freshness.now)


async def _announce(
    connection: AsyncConnection,
    raised: Sequence[Alert],
    cleared: Sequence[Alert],
    still_open: Collection[Alert],
    at: datetime,
) -> None:
    verdicts = await judge_floods(
        connection, [alert.type for alert in raised], [alert.type for alert in cleared], at
    )
    told = [
        (change, alert.document() | {"in_digest": verdicts[alert.type].in_digest})
        for change, changed in (("cleared", cleared), ("raised", raised))
        for alert in changed
    ]
    told += [("digest", _digest(v.digest, still_open)) for v in verdicts.values() if v.digest]
    await record(
        connection, [Event(f"alert.{what}", at, SYSTEM, None, data) for what, data in told]
    )


def _digest(flood: Flood, still_open: Iterable[Alert]) -> dict[str, Any]:
    alike = [alert for alert in still_open if alert.type == flood.type]
    alike.sort(key=lambda alert: alert.raised_at, reverse=True)
    counts = {"raised": flood.raised, "cleared": flood.cleared}
    changes = listed(
        f"{count(number, 'alert')} {verb}" for verb, number in counts.items() if number
    )
    return {
        **_about_type(flood.type),
        **counts,
        "open": len(alike),
        "message": f"{changes}, which leaves {len(alike) or 'none'} open.",
        "examples": [alert.message for alert in alike[: min(flood.raised, EXAMPLES_IN_A_DIGEST)]],
    }


def _about_type(alert_type: str) -> dict[str, Any]:
    kind = ALERT_KINDS[alert_type]
    return {
        "type": alert_type,
        "title": kind.title,
        "severity": kind.severity,
        "advice": kind.advice,
    }


async def _read(connection: AsyncConnection) -> list[Alert]:
    return [Alert(**row._mapping) for row in await connection.execute(select(alerts))]
