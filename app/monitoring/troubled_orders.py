"""Finding the orders that cannot go on by themselves, each of which gets an alert.

They are read from the table, since a location that has lost its last node may have no view.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import IS_CONFIRMED, reservations, servers
from app.inventory.rows import Server, read_servers
from app.policy.store import current_policy
from app.reservations import storage
from app.reservations.handover import FAILED_INSTALL
from app.reservations.model import Reservation, Shortfall

LONGEST_INSTALL = timedelta(hours=3)  # beyond `stuck_after_seconds`; large games take hours

_SHORTFALLS = {
    Shortfall.NO_CAPACITY: "was paid for, and there is no room",
    Shortfall.PANEL_UNAVAILABLE: "was paid for while the panel could not be read, and has no room",
    Shortfall.EXTERNAL_ID_IN_USE: "was paid for while another live hold had its external_id",
    Shortfall.CANCELLED: "was paid for after it had been cancelled",
    Shortfall.FULFILLED_UNDER_ANOTHER_ID: "was paid for, but its server has another external_id",
    Shortfall.SERVER_GONE: "is a paid upgrade, and its server has been deleted",
    Shortfall.ANOTHER_UPGRADE: "was paid for while its server had another live upgrade",
}

_column = reservations.c


class Trouble(NamedTuple):
    hold: Reservation
    alert: str  # its type
    news: str  # the rest of a sentence that begins with the order's name
    details: dict[str, Any]


async def troubled_orders(connection: AsyncConnection, now: datetime) -> list[Trouble]:
    seconds = (await current_policy(connection)).policy.alerts.stuck_after_seconds
    overdue = now - timedelta(seconds=seconds)
    return [
        *await _at_risk(connection, now),
        *await _without_server(connection, overdue),
        *await _shortfalls(connection),
        *await _mismatched(connection, now),
        *await _not_installed(connection, overdue - LONGEST_INSTALL),
    ]


async def _at_risk(connection: AsyncConnection, now: datetime) -> list[Trouble]:
    return [
        Trouble(hold, "at_risk", f"is at risk: {hold.at_risk}", {})
        for hold in await storage.read(connection, _column.at_risk.is_not(None))
        if hold.as_of(now).is_live
    ]


async def _without_server(connection: AsyncConnection, overdue: datetime) -> list[Trouble]:
    news = "was paid for at {:%F %R} UTC, and is still waiting"
    return [
        Trouble(hold, "stuck", news.format(hold.confirmed_at), {})
        for hold in await storage.read(connection, IS_CONFIRMED, _column.confirmed_at <= overdue)
    ]


async def _shortfalls(connection: AsyncConnection) -> list[Trouble]:
    return [
        Trouble(hold, "shortfall", _SHORTFALLS[hold.shortfall], {"reason": hold.shortfall})
        for hold in await storage.read(connection, _column.shortfall.is_not(None))
        if hold.shortfall
    ]


async def _mismatched(connection: AsyncConnection, now: datetime) -> list[Trouble]:
    news = "shares its external_id with server {}, which is another order's"
    return [
        Trouble(hold, "order_mismatch", news.format(server.id), {"server_id": server.id})
        for hold, server in await _with_servers(connection, "mismatched_server_id")
        if hold.as_of(now).is_live and server.external_key == hold.external_key
    ]


async def _not_installed(connection: AsyncConnection, overdue: datetime) -> list[Trouble]:
    found = []
    for hold, server in await _with_servers(connection, "server_id", having="fallback"):
        details = {"server_id": server.id}
        if server.status in FAILED_INSTALL:
            news = f"has server {server.id}, which failed to install"
            found.append(Trouble(hold, "install_failed", news, details))
        elif hold.paid_at and max(hold.paid_at, server.read_at) <= overdue:
            news = f"has server {server.id}, which has been installing for hours"
            found.append(Trouble(hold, "stuck", news, details))
    return found


async def _with_servers(
    connection: AsyncConnection, pointer: str, having: str | None = None
) -> list[tuple[Reservation, Server]]:
    """The reservations with a value for `having`, each with the server that `pointer` names."""
    holds = await storage.read(connection, _column[having or pointer].is_not(None))
    ids = [getattr(hold, pointer) for hold in holds]
    found = await read_servers(connection, among(servers.c.id, ids))
    return [(hold, found[key]) for hold, key in zip(holds, ids, strict=True) if key in found]
