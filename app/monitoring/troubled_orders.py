"""Finding the orders that cannot go on by themselves, each of which gets an alert.

They are read from the table, since a location that has lost its last node may have no view.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import IS_CONFIRMED, reservations, servers
from app.inventory.rows import Server, read_servers
from app.monitoring.alert_kinds import Condition
from app.monitoring.order_wording import Wording, of_risk, of_shortfall
from app.policy.store import current_policy
from app.reservations import storage
from app.reservations.handover import FAILED_INSTALL
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, Risk, Shortfall

LONGEST_INSTALL = timedelta(hours=3)  # beyond `stuck_after_seconds`; large games take hours

_column = reservations.c


class Trouble(NamedTuple):
    hold: Reservation
    alert: str  # its type
    news: str  # the rest of a sentence that begins with the order's name
    details: dict[str, Any]


async def troubled_orders(
    connection: AsyncConnection, views: Sequence[LocationView], now: datetime
) -> list[Condition]:
    seconds = (await current_policy(connection)).policy.alerts.stuck_after_seconds
    overdue = now - timedelta(seconds=seconds)
    troubles = [
        *await _at_risk(connection, now),
        *await _without_server(connection, overdue),
        *await _shortfalls(connection),
        *await _mismatched(connection, now),
        *await _not_installed(connection, overdue - LONGEST_INSTALL),
    ]
    return [_condition(trouble, views) for trouble in troubles]


def _condition(trouble: Trouble, views: Sequence[LocationView]) -> Condition:
    hold, alert, news, details = trouble
    name = f"Order {hold.external_id} ({hold.id})" if hold.external_id else f"Hold {hold.id}"
    message = f"{name} {news}."
    if hold.is_live and not hold.node_is_gone:
        here = (view.node(hold.node_id) for view in views if view.location.id == hold.location_id)
        message += "".join(f" It is held on {node.mirrored.name}." for node in here if node)
    data = {
        "reservation_id": hold.id,
        "external_id": hold.external_id,
        "node_id": hold.node_id or None,
    }
    return Condition(alert, hold.id, hold.ordered_location_id, message, data | details)


def _trouble(hold: Reservation, alert: str, reason: Risk | Shortfall, wording: Wording) -> Trouble:
    return Trouble(hold, alert, wording.news, {"reason": reason, "advice": wording.advice})


async def _at_risk(connection: AsyncConnection, now: datetime) -> list[Trouble]:
    return [
        _trouble(hold, "at_risk", hold.at_risk, of_risk(hold, hold.at_risk))
        for hold in await storage.read(connection, _column.at_risk.is_not(None))
        if hold.at_risk and hold.as_of(now).is_live
    ]


async def _without_server(connection: AsyncConnection, overdue: datetime) -> list[Trouble]:
    news = "was paid for at {:%F %R} UTC, and still has no server, or no resize"
    return [
        Trouble(hold, "stuck", news.format(hold.confirmed_at), {})
        for hold in await storage.read(connection, IS_CONFIRMED, _column.confirmed_at <= overdue)
    ]


async def _shortfalls(connection: AsyncConnection) -> list[Trouble]:
    return [
        _trouble(hold, "shortfall", hold.shortfall, of_shortfall(hold, hold.shortfall))
        for hold in await storage.read(connection, _column.shortfall.is_not(None))
        if hold.shortfall
    ]


async def _mismatched(connection: AsyncConnection, now: datetime) -> list[Trouble]:
    news = "shares its external id with server {}, which is another order's"
    mismatched = _column.mismatched_server_id.is_not(None)
    return [
        Trouble(hold, "order_mismatch", news.format(server.id), {"server_id": server.id})
        for hold, server in await _with_servers(connection, "mismatched_server_id", mismatched)
        if hold.as_of(now).is_live and server.external_key == hold.external_key
    ]


async def _not_installed(connection: AsyncConnection, overdue: datetime) -> list[Trouble]:
    is_troubled = exists().where(
        servers.c.id == _column.server_id,
        servers.c.status.in_(FAILED_INSTALL) | (servers.c.read_at <= overdue),
    )
    found = []
    uninstalled = _column.fallback.is_not(None)
    for hold, server in await _with_servers(connection, "server_id", uninstalled & is_troubled):
        details = {"server_id": server.id}
        if server.status in FAILED_INSTALL:
            news = f"has server {server.id}, which failed to install"
            found.append(Trouble(hold, "install_failed", news, details))
        elif hold.paid_at and max(hold.paid_at, server.read_at) <= overdue:
            news = f"has server {server.id}, which has been installing for hours"
            found.append(Trouble(hold, "stuck", news, details))
    return found


async def _with_servers(
    connection: AsyncConnection, pointer: str, where: ColumnElement[bool]
) -> list[tuple[Reservation, Server]]:
    """These reservations, each with the server that `pointer` names."""
    holds = await storage.read(connection, where)
    ids = [getattr(hold, pointer) for hold in holds]
    found = await read_servers(connection, among(servers.c.id, ids))
    return [(hold, found[key]) for hold, key in zip(holds, ids, strict=True) if key in found]
