"""Taking in the load that a host's monitoring reports for a node.

Views learn of a report through a new version of the node's location, which takes that location's
lock. A thousand nodes that report every few seconds would keep sales waiting, and nearly all of
those reports change nothing. So a report that could not alter any choice of node only replaces the
stored figures. It keeps the time of the last one that views were told of, until that is renewed.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, among, now
from app.db.tables import locations, node_loads, nodes
from app.errors import Busy, NodeNotFound
from app.inventory.locations import Touched, lock_locations, new_version
from app.placement.health import Health
from app.placement.policy import Policy
from app.placement.scorers import BUILT_IN
from app.policy.store import current_policy

RENEW_AFTER = timedelta(seconds=30)

Figures = Mapping[str, float]


async def report_load(database: Database, node_id: int, figures: Figures) -> datetime:
    """Store a report, and return the time from which it ages."""
    home = select(locations.c.id, locations.c.name).join(nodes).where(nodes.c.id == node_id)
    async with database.transaction() as connection:
        if (location := (await connection.execute(home)).first()) is None:
            raise NodeNotFound(f"The panel had no node {node_id} when it was last read.")
        at = await now(connection)
        if kept := await _store_quietly(
            connection, node_id, location.id, location.name, figures, at
        ):
            return kept
        await lock_locations(connection, [location.id])
        if await connection.scalar(home) != location.id:
            raise Busy("The node has just changed location. Try again.")
        values = {"figures": figures, "reported_at": at}
        statement = insert(node_loads).values(node_id=node_id, **values)
        await connection.execute(
            statement.on_conflict_do_update(index_elements=["node_id"], set_=values)
        )
        await new_version(connection, location.id, Touched({node_id}))
    return at


async def latest_loads(database: Database, node_ids: Collection[int]) -> dict[int, Figures]:
    """The stored figures, for showing: a view may have those of an earlier report."""
    stored = select(node_loads.c.node_id, node_loads.c.figures)
    async with database.autocommit() as connection:
        return dict(
            (await connection.execute(stored.where(among(node_loads.c.node_id, node_ids)))).all()
        )


async def _store_quietly(
    connection: AsyncConnection,
    node_id: int,
    location_id: str,
    location_name: str,
    figures: Figures,
    at: datetime,
) -> datetime | None:
    """Replace the last report's figures and return its time, unless views must be told."""
    recent = (node_loads.c.node_id == node_id) & node_loads.c.reported_at.between(
        at - RENEW_AFTER, at
    )
    last = await connection.scalar(select(node_loads.c.figures).where(recent))
    if last is None:
        return None
    policy = (await current_policy(connection)).policy
    if last != figures and _could_matter(
        policy, node_id, location_id, location_name, last, figures
    ):
        return None
    # Only if no other report has come between, since this one was compared with the last.
    replacing = (
        update(node_loads).where(recent, node_loads.c.figures == last).values(figures=figures)
    )
    kept: datetime | None = await connection.scalar(replacing.returning(node_loads.c.reported_at))
    return kept


def _could_matter(
    policy: Policy, node_id: int, location_id: str, location_name: str, *reports: Figures
) -> bool:
    placement = policy.placement_for(location_id, location_name)
    is_scored = any(name == "load" or name not in BUILT_IN for name in placement.scorers)
    max_load = policy.for_node(node_id, location_id, location_name).max_load
    return bool(
        is_scored
        or placement.filters  # A plug-in may look at any figure.
        or any(not report or Health(report).over(max_load) for report in reports)
    )
