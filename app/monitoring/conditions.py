"""What is wrong at this moment. Each condition that holds is an open alert."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import events, nodes, panel_state
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import locate_servers
from app.inventory.rows import Server, read_nodes
from app.monitoring.node_health import troubled_nodes
from app.monitoring.obstacles import cure_for, how_full
from app.monitoring.sold_out_plans import sold_out_plans
from app.monitoring.troubled_orders import Trouble, troubled_orders
from app.placement.for_sale import for_sale
from app.placement.sizes import RESOURCES
from app.reservations.location_view import LocationView
from app.values import external_key

HYSTERESIS = 5  # percentage points below its threshold at which a capacity alert clears
REFUSAL_LIFE = timedelta(hours=24)

Key = tuple[str, str]  # an alert's type and subject


@dataclass(frozen=True, slots=True)
class Condition:
    type: str
    subject: str
    location_id: str | None
    message: str
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> Key:
        return self.type, self.subject


async def conditions(
    connection: AsyncConnection,
    views: Sequence[LocationView],
    freshness: Freshness,
    open_already: Collection[Key],
) -> list[Condition]:
    return [
        *(found for view in views for found in capacity_conditions(view, open_already)),
        *(_about(trouble, views) for trouble in await troubled_orders(connection, freshness.now)),
        *await _refused_orders(connection, freshness.now),
        *await _panel(connection, freshness),
        *await _unreadable_nodes(connection, views),
        *(Condition(*each) for each in await troubled_nodes(connection, views)),
        *(Condition("plan_sold_out", *each) for each in await sold_out_plans(connection, views)),
    ]


def capacity_conditions(view: LocationView, open_already: Collection[Key]) -> Iterator[Condition]:
    policy, place, stock = view.policy.alerts, view.location, for_sale(view.fleet)
    levels = {
        "capacity_warning": policy.warning_percent,
        "capacity_critical": policy.critical_percent,
    }
    for measure, percent in stock.fullness().items():
        for level, threshold in levels.items():
            subject = f"{place.id}/{measure}"
            margin = min(HYSTERESIS, threshold / 2) if (level, subject) in open_already else 0
            if round(percent, 6) >= threshold - margin:
                data: dict[str, Any] = {
                    "resource": measure,
                    "percent": round(percent, 1),
                    "sold_out": stock.is_sold_out and measure in stock.bottlenecks,
                }
                if data["sold_out"] or level == "capacity_critical":
                    data["advice"] = cure_for(stock, measure)
                message = f"In {place.name}, {how_full(stock, measure)}"
                yield Condition(level, subject, place.id, message, data)


def _about(trouble: Trouble, views: Sequence[LocationView]) -> Condition:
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


async def _refused_orders(connection: AsyncConnection, now: datetime) -> list[Condition]:
    """A refusal or a failure stands for a day, or until the panel has the server as asked."""
    column = events.c
    recent = select(column.type, column.data).where(
        column.reservation_id.is_(None),
        column.type.in_(("gateway.refused", "gateway.failed", "alert.cleared")),
        column.at > now - REFUSAL_LIFE,
    )
    latest = {}
    for kind, each in await connection.execute(recent.order_by(column.at)):
        if kind != "alert.cleared":
            subject = f"{each['call']}/{each.get('server_id') or each['external_id'] or ''}"
            latest[subject] = each | {"has_failed": kind == "gateway.failed"}
        elif each["type"] == "gateway_refused":  # It stays cleared, whatever befalls its server.
            latest.pop(each["subject"], None)
    keys = {external_key(each["external_id"] or "") for each in latest.values()}
    ids = {each["server_id"] for each in latest.values() if each.get("server_id")}
    present = [found.server for found in await locate_servers(connection, ids, keys)]
    found = []
    for subject, refused in latest.items():
        if not any(_makes_good(server, refused) for server in present):
            name = f"order {refused['external_id']}" if refused["external_id"] else "an order"
            what = f"to resize server {refused.get('server_id')}, for {name}"
            what = what if refused["call"] == "build" else name
            verb = "could not carry out" if refused["has_failed"] else "refused"
            message = f"The gateway {verb} {what}. {refused['detail'].removeprefix('Roost: ')}"
            data = {key: refused.get(key) for key in ("external_id", "server_id", "limited_by")}
            found.append(Condition("gateway_refused", subject, None, message, data))
    return found


def _makes_good(server: Server, refused: dict[str, Any]) -> bool:
    if refused["call"] == "build":
        resized = all(getattr(server, name) == refused[name] for name in RESOURCES)
        return server.id == refused["server_id"] and resized
    return server.external_key == external_key(refused["external_id"] or "")


async def _panel(connection: AsyncConnection, freshness: Freshness) -> list[Condition]:
    problem, found = (await read_panel_state(connection)).problem, []
    if freshness.stale and (freshness.as_of or problem):  # A first read under way is no fault.
        message = f"The panel cannot be read, so nothing is being sold. {problem or ''}".strip()
        found.append(Condition("panel_stale", "panel", None, message))
    if await connection.scalar(select(panel_state.c.is_another_panel)):
        found.append(Condition("panel_changed", "panel", None, "The panel is a different one."))
    return found


async def _unreadable_nodes(
    connection: AsyncConnection, views: Sequence[LocationView]
) -> list[Condition]:
    stale = {node.id for view in views for node in view.fleet if node.stale}
    in_doubt = nodes.c.problem.is_not(None) | nodes.c.unreconciled_since.is_not(None)
    return [
        Condition(
            "node_unreadable",
            str(row.id),
            row.location_id,
            f"Nothing is sold on node {row.name or row.id}: {row.problem or 'it is out of date'}",
            {"node_id": row.id},
        )
        for row in (await read_nodes(connection, in_doubt)).values()
        if row.problem or row.id in stale
    ]
