"""Finding the other ports of a server that is known only by its primary one."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import claims, held_ports, reservations
from app.placement.ports import Allocation, stored_allocations


async def ports_held_with(
    connection: AsyncConnection, node_id: int, primary_ids: Collection[int]
) -> list[Allocation]:
    """List every port of the holds and claims on a node that have one of these primary ports.

    Such a hold or claim ends when its server enters the mirror. The server has probably been given
    all of its ports, so they must count as taken until a read of the node shows otherwise.
    """
    holders = select(held_ports.c.reservation_id).where(held_ports.c.node_id == node_id)
    held = select(reservations.c.allocations).where(reservations.c.id.in_(holders))
    claimed = select(claims.c.allocations).where(claims.c.node_id == node_id)
    groups = map(stored_allocations, await connection.scalars(held.union_all(claimed)))
    return [port for group in groups if any(p.id in primary_ids for p in group) for port in group]
