"""Raising and clearing alerts: each once, however many replicas look."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import delete, func, insert, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex
from app.db.tables import alerts
from app.events.feed import Event, record
from app.monitoring.alert_kinds import ALERT_KINDS, AlertKind
from app.monitoring.conditions import conditions
from app.reservations.unit_of_work import SYSTEM
from app.reservations.view_cache import ViewCache

REVIEW_SECONDS = 3

ALERT_TYPES = tuple(ALERT_KINDS)


@dataclass(frozen=True, slots=True)
class Alert:
    type: str
    subject: str
    location_id: str | None
    message: str
    data: dict[str, Any]
    raised_at: datetime

    @property
    def kind(self) -> AlertKind:
        return ALERT_KINDS[self.type]

    def document(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("type", "subject", "location_id", "message")}
        return own | {"severity": self.kind.severity, "advice": self.kind.advice} | self.data


async def open_alerts(database: Database) -> list[Alert]:
    async with database.autocommit() as connection:
        found = await _read(connection)
    return sorted(
        found, key=lambda each: (ALERT_TYPES.index(each.type), each.raised_at, each.subject)
    )


async def review_alerts(database: Database, views: ViewCache) -> None:
    async with database.transaction() as connection:
        # They are read under the lock, so a slow replica cannot undo what a quick one saw.
        if not await connection.scalar(select(func.pg_try_advisory_xact_lock(Mutex.ALERTS.value))):
            return
        before = {(alert.type, alert.subject): alert for alert in await _read(connection)}
        found, freshness = await views.all()
        after = {
            each.key: Alert(**asdict(each), raised_at=freshness.now)
            for each in await conditions(connection, found, freshness, before)
        }
        raised = [alert for key, alert in after.items() if key not in before]
        cleared = [alert for key, alert in before.items() if key not in after]
        is_alert = tuple_(alerts.c.type, alerts.c.subject)
        if raised:
            await connection.execute(insert(alerts), [asdict(alert) for alert in raised])
        for key, old in before.items():
            if (new := after.get(key)) is None:
                await connection.execute(delete(alerts).where(is_alert == key))
            elif (new.message, new.data) != (old.message, old.data):
                current = update(alerts).values(message=new.message, data=new.data)
                await connection.execute(current.where(is_alert == key))
        await record(
            connection,
            [
                Event(f"alert.{change}", freshness.now, SYSTEM, None, alert.document())
                for change, changed in (("cleared", cleared), ("raised", raised))
                for alert in changed
            ],
        )


async def _read(connection: AsyncConnection) -> list[Alert]:
    return [Alert(**row._mapping) for row in await connection.execute(select(alerts))]
