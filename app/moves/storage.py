"""Move plans to and from their rows, and the event for each change."""

from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import move_plans
from app.events import feed
from app.moves.model import MovePlan

_PLAN = TypeAdapter(MovePlan)
_COLUMNS = [each.name for each in fields(MovePlan) if each.name in move_plans.c]


async def read_plans(
    connection: AsyncConnection, *where: Any, limit: int | None = None
) -> list[MovePlan]:
    """The newest first."""
    query = select(move_plans).where(*where).order_by(move_plans.c.number.desc()).limit(limit)
    rows = (await connection.execute(query)).mappings()
    return [
        _PLAN.validate_python(row["details"] | {name: row[name] for name in _COLUMNS})
        for row in rows
    ]


async def save_plan(
    connection: AsyncConnection, plan: MovePlan, before: MovePlan | None, actor: str, now: datetime
) -> None:
    """Store a new plan, or what has changed since `before`. The caller has locked its location."""
    if plan == before:
        return
    row = {name: getattr(plan, name) for name in _COLUMNS if name != "number"}
    row["details"] = _PLAN.dump_python(plan, mode="json", exclude=set(_COLUMNS), exclude_unset=True)
    if before is None:
        await connection.execute(insert(move_plans).values(row))
    else:
        await connection.execute(update(move_plans).where(move_plans.c.id == plan.id).values(row))
    data = {
        "move_plan_id": plan.id,
        "status": plan.status,
        "location_id": plan.location_id,
        "goal": row["details"]["goal"],
        "reason": plan.reason,
        "moves": list(_changed_moves(plan, before)),
    }
    kinds = ["created"] if before is None else ["changed"] if plan.is_open else []
    kinds += [] if plan.is_open else [plan.status]
    await feed.record(
        connection, [feed.Event(f"move_plan.{kind}", now, actor, None, data) for kind in kinds]
    )


def _changed_moves(plan: MovePlan, before: MovePlan | None) -> Iterable[dict[str, Any]]:
    shown = "server_id", "external_id", "from_node_id", "to_node_id", "status", "failures"
    for move in plan.moves:
        if before is None or move not in before.moves:
            ports = [port._asdict() for port in move.allocations]
            yield {name: getattr(move, name) for name in shown} | {"allocations": ports}
