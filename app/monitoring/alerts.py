"""Raising and clearing alerts: each once, however many replicas look."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import delete, func, insert, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, Mutex
from app.db.tables import alerts
from app.events.feed import Event, record
from app.monitoring.conditions import conditions
from app.reservations.unit_of_work import SYSTEM
from app.reservations.view_cache import ViewCache

REVIEW_SECONDS = 3

# Gravest first: a buyer who has paid and has nothing comes before room that is running out.
_KINDS = {
    "panel_changed": ("critical", "Correct ROOST_PANEL_URL, or run `roost sync --adopt`."),
    "panel_stale": ("critical", "Check the panel, and run `roost doctor`."),
    "shortfall": (
        "critical",
        "Remove the cause and confirm it again, create its server, or refund it and cancel it.",
    ),
    "order_mismatch": ("critical", "Give the hold another external_id, or cancel it."),
    "install_failed": (
        "critical",
        "Reinstall the server, or delete it to get the hold back. On a refund, cancel the hold.",
    ),
    "gateway_refused": ("critical", "Remove the cause, then run the order again in billing."),
    "stuck": ("critical", "Create or resize its server, or cancel the hold if it was refunded."),
    "capacity_critical": ("critical", "Add a node or ports now, or sales here will be refused."),
    "at_risk": ("warning", "Move the hold, or undo the change that threatens it."),
    "node_unreadable": ("warning", "Open the node in the panel, and look in the panel's log."),
    "capacity_warning": ("warning", "Plan another node, or more ports, for this location."),
}


@dataclass(frozen=True, slots=True)
class Alert:
    type: str
    subject: str
    location_id: str | None
    message: str
    data: dict[str, Any]
    raised_at: datetime

    @property
    def severity(self) -> str:
        return _KINDS[self.type][0]

    @property
    def advice(self) -> str:
        return _KINDS[self.type][1]

    def document(self) -> dict[str, Any]:
        named = ("type", "subject", "location_id", "severity", "message", "advice")
        return {name: getattr(self, name) for name in named} | self.data


ALERT_TYPES = tuple(_KINDS)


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
