"""Reported load and recent failures, shared by every replica."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database, among, now
from app.db.tables import node_failures, node_loads, nodes
from app.errors import Busy, NodeNotFound
from app.inventory.locations import Touched, lock_locations, new_version
from app.placement.health import Health
from app.placement.policy import LONGEST_WINDOW


async def read_health(connection: AsyncConnection, node_ids: Collection[int]) -> dict[int, Health]:
    failures = (
        select(func.array_agg(node_failures.c.at))
        .where(node_failures.c.node_id == nodes.c.id)
        .scalar_subquery()
    )
    rows = await connection.execute(
        select(nodes.c.id, node_loads.c.figures, node_loads.c.reported_at, failures)
        .outerjoin(node_loads, node_loads.c.node_id == nodes.c.id)
        .where(among(nodes.c.id, node_ids))
    )
    return {
        node_id: Health(load or {}, at, tuple(failed or ())) for node_id, load, at, failed in rows
    }


async def report_load(database: Database, node_id: int, figures: Mapping[str, float]) -> datetime:
    home = select(nodes.c.location_id).where(nodes.c.id == node_id)
    async with database.transaction() as connection:
        if (location_id := await connection.scalar(home)) is None:
            raise NodeNotFound(f"The panel had no node {node_id} when it was last read.")
        await lock_locations(connection, [location_id])
        if await connection.scalar(home) != location_id:
            raise Busy("The node has just changed location. Try again.")
        at = await now(connection)
        values = {"figures": figures, "reported_at": at}
        statement = insert(node_loads).values(node_id=node_id, **values)
        await connection.execute(
            statement.on_conflict_do_update(index_elements=["node_id"], set_=values)
        )
        await new_version(connection, location_id, Touched({node_id}))
    return at


async def forget_old_health(connection: AsyncConnection) -> None:
    cutoff = CLOCK - timedelta(seconds=LONGEST_WINDOW)
    await connection.execute(delete(node_failures).where(node_failures.c.at < cutoff))
    await connection.execute(delete(node_loads).where(node_loads.c.reported_at < cutoff))
