"""Reservations to and from their rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Text, bindparam, cast, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import Rows, encoded, given
from app.db.prepared import Prepared, among_given
from app.db.tables import held_ports, reservations
from app.placement.port_options import Ports
from app.placement.ports import PortRange, PortRequest, stored_allocations
from app.placement.rules import RuleKind
from app.placement.sizes import Size
from app.plans.prices import Price
from app.reservations.claims import PresentSize
from app.reservations.model import (
    Asked,
    Colocation,
    Fallback,
    Kind,
    Reservation,
    Risk,
    Shortfall,
    Status,
)

Decisions = Mapping[str, dict[str, Any]]  # by reservation id

_NAMES = [column.name for column in reservations.c if column.name != "decision"]
_AS_TEXT = {"metadata": cast(reservations.c["metadata"], Text).label("metadata")}
SELECT = select(*(_AS_TEXT.get(name, reservations.c[name]) for name in _NAMES))

_NOTHING_SPECIAL = Asked()
# Columns that hold a field of the same name as it is.
_PLAIN = (
    "id",
    "client",
    "location_id",
    "ordered_location_id",
    "node_id",
    "gone_node_uuid",
    "external_id",
    "egg",
    "plan",
    "customer",
    "server_id",
    "server_gone",
    "mismatched_server_id",
    "kept_ip",
    "shortfall_at",
    "in_line_since",
    "offer_seconds",
    "offered_at",
    "expires_at",
    "paid_at",
    "confirmed_at",
    "created_at",
)
_given = given(reservations, "row")
_UPDATE = Prepared(
    update(reservations)
    .where(reservations.c.id == _given.c.id)
    .values({name: _given.c[name] for name in _NAMES if name not in ("id", "number")})
    .values(metadata=cast(bindparam("metadata_json", type_=Text), JSON))
    .values(decision=func.coalesce(_given.c.decision, reservations.c.decision))
    .add_cte(delete(held_ports).where(held_ports.c.reservation_id == bindparam("hold")).cte())
)


_BY_ID = Prepared(
    SELECT.where(
        among_given(reservations.c.id, "ids") | among_given(reservations.c.server_id, "servers")
    )
)
_BY_SERVER = Prepared(
    SELECT.where(
        among_given(reservations.c.external_key, "keys")
        | among_given(reservations.c.server_id, "servers"),
    )
)


async def read(connection: AsyncConnection, *where: Any) -> list[Reservation]:
    return [from_row(row) for row in await connection.execute(SELECT.where(*where))]


async def read_by_id(
    connection: AsyncConnection, ids: Collection[str], server_ids: Collection[int] = ()
) -> list[Reservation]:
    """Read these reservations, and every one that has ever had one of these servers."""
    rows = await _BY_ID.fetch(connection, ids=list(ids), servers=list(server_ids))
    return [from_row(row) for row in rows]


async def read_for_servers(
    connection: AsyncConnection, external_keys: Collection[str], server_ids: Collection[int]
) -> list[Reservation]:
    """The reservations that wait for servers with these ids, are upgrading them or sold them."""
    rows = await _BY_SERVER.fetch(connection, keys=list(external_keys), servers=list(server_ids))
    # Picked here, or the planner might go through the index of all the live ones.
    found = map(from_row, rows)
    return [hold for hold in found if hold.is_open or hold.shortfall or hold.present_server_id]


async def update_rows(
    connection: AsyncConnection, holds: Sequence[Reservation], decisions: Decisions, now: datetime
) -> None:
    """It frees all their ports: `port_rows` gives those that are to be held again."""
    if not holds:
        return
    # Unique indexes are checked row by row, so whatever lets go of something is written first.
    runs = (
        {
            "row": encoded([{**_to_row(hold, now), "decision": decisions.get(hold.id)}]),
            "metadata_json": hold.metadata_json,
            "hold": hold.id,
        }
        for hold in sorted(holds, key=_keeps_its_id)
    )
    await _UPDATE.run_for_each(connection, runs)


def _keeps_its_id(hold: Reservation) -> bool:
    return hold.is_open and hold.shortfall is not Shortfall.EXTERNAL_ID_IN_USE


def new_rows(holds: Iterable[Reservation], decisions: Decisions, now: datetime) -> Rows:
    return [
        {**_to_row(hold, now), "decision": decisions.get(hold.id), "metadata": hold.metadata}
        for hold in holds
    ]


def port_rows(holds: Iterable[Reservation]) -> Rows:
    return [
        {"node_id": hold.node_id, "ip": ip, "port": port, "reservation_id": hold.id}
        for hold in holds
        if hold.is_live and not hold.node_is_gone
        for _, ip, port in hold.allocations
    ]


def from_row(row: Iterable[Any]) -> Reservation:
    stored = dict(zip(_NAMES, row, strict=False))  # Far quicker to look in than a row.
    cart_id = stored["cart_id"]
    return Reservation(
        **{name: stored[name] for name in _PLAIN},
        number=stored["number"],
        price=stored["price"] and Price.model_validate(stored["price"]),
        metadata_json=stored["metadata"],
        asked=_asked(stored["asked"]),
        failed_node_ids=frozenset(stored["failed_node_ids"] or ()),
        shortfall=stored["shortfall"] and Shortfall(stored["shortfall"]),
        kind=Kind(stored["kind"]),
        status=Status(stored["status"]),
        size=Size(stored["memory"], stored["cpu"], stored["disk"]),
        ports=_port_request(stored["ports"]),
        allocations=stored_allocations(stored["allocations"]),
        labels=frozenset(stored["labels"]),
        prefer_labels=frozenset(stored["prefer_labels"]),
        colocation=cart_id
        and Colocation(RuleKind(stored["colocation"]), stored["colocation_strict"], cart_id),
        grows_from=stored["server_size"] and _present_size(stored),
        fallback=stored["fallback"] and _fallback(stored["fallback"]),
        at_risk=stored["at_risk"] and Risk(stored["at_risk"]),
    )


def _to_row(hold: Reservation, now: datetime) -> dict[str, Any]:
    server = hold.grows_from
    fallback = hold.fallback and {
        "node_id": hold.fallback.node_id,
        "allocations": hold.fallback.allocations,
        "expires_at": hold.fallback.expires_at and hold.fallback.expires_at.isoformat(),
        "size": hold.fallback.size,
    }
    return {
        **{name: getattr(hold, name) for name in _PLAIN},
        **hold.size._asdict(),
        "price": hold.price and hold.price.model_dump(),
        "kind": hold.kind,
        "status": hold.status,
        "ports": _stored_ports(hold.ports),
        "asked": hold.asked and _stored_asked(hold.asked),
        "allocations": hold.allocations,
        "labels": sorted(hold.labels),
        "prefer_labels": sorted(hold.prefer_labels),
        "cart_id": hold.colocation and hold.colocation.cart_id,
        "colocation": hold.colocation and hold.colocation.kind,
        "colocation_strict": hold.colocation and hold.colocation.strict,
        "external_key": hold.external_key,
        "server_size": server and list(server.limits),
        "server_last_memory": server.last_memory if server else 0,
        "server_overhead_memory": server.overhead_memory if server else 0,
        "fallback": fallback,
        "at_risk": hold.at_risk,
        "failed_node_ids": sorted(hold.failed_node_ids) or None,
        "shortfall": hold.shortfall,
        "updated_at": now,
    }


def _port_request(stored: dict[str, Any]) -> PortRequest:
    ranges = tuple(map(PortRange._make, stored["ranges"]))
    flags = stored["adjacent"], stored["per_range"], stored["dedicated_ip"]
    return PortRequest(stored["count"], ranges, *flags)


def _stored_ports(ports: PortRequest) -> dict[str, Any]:
    return {
        "count": ports.count,
        "ranges": ports.ranges,
        "adjacent": ports.adjacent,
        "per_range": ports.per_range,
        "dedicated_ip": ports.dedicated_ip,
    }


def _asked(stored: dict[str, Any] | None) -> Asked | None:
    if not stored:
        return None if stored is None else _NOTHING_SPECIAL
    ports = Ports.model_validate(stored["ports"])
    return Asked(ports, tuple(stored["labels"]), tuple(stored["prefer_labels"]))


def _stored_asked(asked: Asked) -> dict[str, Any]:
    if not (asked.ports.model_fields_set or asked.labels or asked.prefer_labels):
        return {}
    return {**asked._asdict(), "ports": asked.ports.model_dump(mode="json", exclude_unset=True)}


def _present_size(stored: dict[str, Any]) -> PresentSize:
    limits = Size(*stored["server_size"])
    return PresentSize(limits, stored["server_last_memory"], stored["server_overhead_memory"])


def _fallback(stored: dict[str, Any]) -> Fallback:
    expires_at = stored["expires_at"] and datetime.fromisoformat(stored["expires_at"])
    size = Size(*stored["size"]) if stored.get("size") else None
    return Fallback(stored["node_id"], stored_allocations(stored["allocations"]), expires_at, size)
