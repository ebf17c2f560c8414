"""The nodes that the panel no longer has, for an order's history and for earlier policies."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK
from app.db.tables import former_nodes
from app.inventory.rows import NodeRow


class FormerNode(NamedTuple):
    node_id: int
    gone_at: datetime
    name: str
    uuid: str | None


async def remember_departed(connection: AsyncConnection, departed: Collection[NodeRow]) -> None:
    if departed:
        rows = [{"node_id": node.id, "name": node.name, "uuid": node.uuid} for node in departed]
        await connection.execute(insert(former_nodes).values(gone_at=CLOCK), rows)


async def read_former_nodes(connection: AsyncConnection) -> list[FormerNode]:
    """Return them in the order in which they went."""
    rows = await connection.execute(select(former_nodes).order_by(former_nodes.c.gone_at))
    return [FormerNode(*row) for row in rows]
