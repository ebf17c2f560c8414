"""The orders and resizes that the gateway refused or failed, for the alert `gateway_refused`."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import events
from app.inventory.queries import locate_servers
from app.inventory.rows import Server
from app.monitoring.alert_kinds import Condition
from app.placement.sizes import RESOURCES
from app.values import external_key

REFUSAL_LIFE = timedelta(hours=24)

Call = dict[str, Any]  # the data of its event, and `has_failed`


async def refused_orders(connection: AsyncConnection, now: datetime) -> list[Condition]:
    """List the last day's refusals and failures, less those that the panel has since fulfilled."""
    calls = await _latest_calls(connection, since=now - REFUSAL_LIFE)
    keys = {external_key(call["external_id"] or "") for call in calls.values()}
    ids = {call["server_id"] for call in calls.values() if call.get("server_id")}
    servers = [found.server for found in await locate_servers(connection, ids, keys)]
    return [
        _condition(subject, call)
        for subject, call in calls.items()
        if not any(_fulfils(server, call) for server in servers)
    ]


async def _latest_calls(connection: AsyncConnection, since: datetime) -> dict[str, Call]:
    """Return the last refused or failed call for each order or server, by its alert's subject."""
    column = events.c
    recent = select(column.type, column.data).where(
        column.reservation_id.is_(None),
        column.type.in_(("gateway.refused", "gateway.failed", "alert.cleared")),
        column.at > since,
    )
    latest = {}
    for kind, data in await connection.execute(recent.order_by(column.at)):
        if kind != "alert.cleared":
            subject = f"{data['call']}/{data.get('server_id') or data['external_id'] or ''}"
            latest[subject] = data | {"has_failed": kind == "gateway.failed"}
        elif data["type"] == "gateway_refused":  # It stays cleared, even if its server is deleted.
            latest.pop(data["subject"], None)
    return latest


def _fulfils(server: Server, call: Call) -> bool:
    if call["call"] == "build":
        resized = all(getattr(server, name) == call[name] for name in RESOURCES)
        return server.id == call["server_id"] and resized
    return server.external_key == external_key(call["external_id"] or "")


def _condition(subject: str, call: Call) -> Condition:
    what = f"order {call['external_id']}" if call["external_id"] else "an order"
    if call["call"] == "build":
        what = f"to resize server {call.get('server_id')}, for {what}"
    verb = "could not carry out" if call["has_failed"] else "refused"
    message = f"The gateway {verb} {what}. {call['detail'].removeprefix('Roost: ')}"
    data = {key: call.get(key) for key in ("external_id", "server_id", "limited_by")}
    return Condition("gateway_refused", subject, None, message, data)
