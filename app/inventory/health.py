"""Reported load, failed creates and being down, as every replica sees them."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import delete, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, among
from app.db.prepared import Prepared, among_given
from app.db.tables import node_checks, node_failures, node_loads, nodes
from app.inventory.check_results import Verdict
from app.placement.health import Health
from app.placement.policy import LONGEST_WINDOW

WITNESSED_KEPT = 100  # for each node, however old

_failure = node_failures.c
_ITS_OWN = _failure.node_id == nodes.c.id
_HEALTH = Prepared(
    select(
        nodes.c.id,
        node_loads.c.figures,
        node_loads.c.reported_at,
        select(func.array_agg(_failure.at)).where(_ITS_OWN, ~_failure.witnessed).scalar_subquery(),
        select(func.count()).where(_ITS_OWN, _failure.witnessed).scalar_subquery(),
        exists().where(node_checks.c.node_id == nodes.c.id, node_checks.c.verdict == Verdict.DOWN),
    )
    .outerjoin(node_loads, node_loads.c.node_id == nodes.c.id)
    .where(among_given(nodes.c.id, "ids"))
)


async def read_health(connection: AsyncConnection, node_ids: Collection[int]) -> dict[int, Health]:
    rows = await _HEALTH.fetch(connection, ids=list(node_ids))
    return {
        node_id: Health(load or {}, at, tuple(reported or ()), witnessed, is_down)
        for node_id, load, at, reported, witnessed, is_down in rows
    }


async def forget_witnessed_failures(connection: AsyncConnection, node_ids: Collection[int]) -> None:
    if node_ids:
        theirs = among(_failure.node_id, node_ids)
        await connection.execute(delete(node_failures).where(theirs, _failure.witnessed))


async def forget_old_health(connection: AsyncConnection) -> None:
    cutoff = CLOCK - timedelta(seconds=LONGEST_WINDOW)
    nth = func.row_number().over(partition_by=_failure.node_id, order_by=_failure.id.desc())
    ranked = select(_failure.id, nth.label("nth")).where(_failure.witnessed).subquery()
    kept = select(ranked.c.id).where(ranked.c.nth <= WITNESSED_KEPT)
    await connection.execute(
        delete(node_failures).where(_failure.at < cutoff, _failure.id.not_in(kept))
    )
    await connection.execute(delete(node_loads).where(node_loads.c.reported_at < cutoff))
