"""Reservations to and from their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import Row, bindparam, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import OptionalJson, held_ports, reservations
from app.placement.ports import Allocation, PortRange, PortRequest
from app.placement.rules import RuleKind
from app.placement.sizes import Size
from app.reservations.model import Colocation, Fallback, Forwarding, Kind, Reservation, Risk, Status

SELECT = select(*(column for column in reservations.c if column.name != "decision"))

# Columns that hold a field of the same name as it is.
_PLAIN = (
    "id",
    "client",
    "location_id",
    "ordered_location_id",
    "node_id",
    "external_id",
    "egg",
    "customer",
    "metadata",
    "server_id",
    "kept_ip",
    "shortfall_at",
    "expires_at",
    "confirmed_at",
    "created_at",
)
_UPDATE = (
    update(reservations)
    .where(reservations.c.id == bindparam("changed"))
    .values(
        decision=func.coalesce(
            bindparam("new_decision", type_=OptionalJson), reservations.c.decision
        )
    )
)


async def read(connection: AsyncConnection, *where: Any) -> list[Reservation]:
    return [from_row(row) for row in await connection.execute(SELECT.where(*where))]


async def write(
    connection: AsyncConnection,
    *,
    new: Sequence[Reservation],
    changed: Sequence[Reservation],
    decisions: Mapping[str, dict[str, Any]],
    now: datetime,
) -> None:
    # Unique indexes are checked row by row, so whatever lets go of something is written first.
    if changed:
        released = among(held_ports.c.reservation_id, (hold.id for hold in changed))
        await connection.execute(delete(held_ports).where(released))
        rows = [
            {**_to_row(hold, now), "changed": hold.id, "new_decision": decisions.get(hold.id)}
            for hold in sorted(changed, key=lambda hold: hold.is_live)
        ]
        await connection.execute(_UPDATE, rows)
    if new:
        rows = [{**_to_row(hold, now), "decision": decisions.get(hold.id)} for hold in new]
        await connection.execute(insert(reservations), rows)
    if ports := [
        {"node_id": hold.node_id, "ip": ip, "port": port, "reservation_id": hold.id}
        for hold in (*changed, *new)
        if hold.is_live
        for _, ip, port in hold.allocations
    ]:
        await connection.execute(insert(held_ports), ports)


def from_row(row: Row[*tuple[Any, ...]]) -> Reservation:
    ranges = tuple(PortRange(*span) for span in row.ports["ranges"])
    return Reservation(
        **{name: getattr(row, name) for name in _PLAIN},
        kind=Kind(row.kind),
        status=Status(row.status),
        size=Size(row.memory, row.cpu, row.disk),
        ports=PortRequest(**{**row.ports, "ranges": ranges}),
        allocations=_allocations(row.allocations),
        labels=frozenset(row.labels),
        prefer_labels=frozenset(row.prefer_labels),
        colocation=row.cart_id
        and Colocation(RuleKind(row.colocation), row.colocation_strict, row.cart_id),
        server_size=Size(*row.server_size) if row.server_size else None,
        fallback=_fallback(row.fallback) if row.fallback else None,
        forwarding=row.settle_at and Forwarding(row.settle_at, row.in_flight),
        at_risk=Risk(row.at_risk) if row.at_risk else None,
    )


def _to_row(hold: Reservation, now: datetime) -> dict[str, Any]:
    fallback = hold.fallback and {
        "node_id": hold.fallback.node_id,
        "allocations": hold.fallback.allocations,
        "expires_at": hold.fallback.expires_at and hold.fallback.expires_at.isoformat(),
    }
    return {
        **{name: getattr(hold, name) for name in _PLAIN},
        **hold.size._asdict(),
        "kind": hold.kind,
        "status": hold.status,
        "ports": asdict(hold.ports),
        "allocations": hold.allocations,
        "labels": sorted(hold.labels),
        "prefer_labels": sorted(hold.prefer_labels),
        "cart_id": hold.colocation and hold.colocation.cart_id,
        "colocation": hold.colocation and hold.colocation.kind,
        "colocation_strict": hold.colocation and hold.colocation.strict,
        "external_key": hold.external_key,
        "server_size": hold.server_size and list(hold.server_size),
        "fallback": fallback,
        "settle_at": hold.forwarding and hold.forwarding.settle_at,
        "in_flight": hold.forwarding and hold.forwarding.in_flight,
        "at_risk": hold.at_risk,
        "updated_at": now,
    }


def _allocations(stored: list[list[Any]]) -> tuple[Allocation, ...]:
    return tuple(Allocation(*allocation) for allocation in stored)


def _fallback(stored: dict[str, Any]) -> Fallback:
    expires_at = stored["expires_at"] and datetime.fromisoformat(stored["expires_at"])
    return Fallback(stored["node_id"], _allocations(stored["allocations"]), expires_at)
