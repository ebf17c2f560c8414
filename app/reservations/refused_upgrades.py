"""The last upgrade that each server was refused, so that staff can make room for it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import or_, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database
from app.db.tables import refused_upgrades, servers
from app.inventory.rows import Server
from app.placement.sizes import RESOURCES, Size

REFUSED_UPGRADES_KEPT = timedelta(days=7)

_refused = refused_upgrades.c


class RefusedUpgrade(NamedTuple):
    server: Server
    totals: Size
    at: datetime


async def note_refused(
    connection: AsyncConnection, totals: Mapping[int, Size], now: datetime
) -> None:
    """`totals` is by server id."""
    if totals:
        statement = insert(refused_upgrades)
        newer = {name: statement.excluded[name] for name in (*RESOURCES, "at")}
        await connection.execute(
            statement.on_conflict_do_update(index_elements=["server_id"], set_=newer),
            [{"server_id": key, **size._asdict(), "at": now} for key, size in totals.items()],
        )


async def still_wanted(
    database: Database, limit: int, *, node_id: int | None = None
) -> list[RefusedUpgrade]:
    """The latest of those whose server has not since been given what was asked for."""
    lacks = (
        (servers.c[name] > 0) & or_(_refused[name] == 0, _refused[name] > servers.c[name])
        for name in RESOURCES
    )
    query = (
        select(servers, *(_refused[name] for name in RESOURCES), _refused.at)
        .join_from(refused_upgrades, servers, servers.c.id == _refused.server_id)
        .where(_refused.at > CLOCK - REFUSED_UPGRADES_KEPT, or_(*lacks))
        .where(*([servers.c.node_id == node_id] if node_id else []))
    )
    async with database.snapshot() as connection:
        rows = await connection.execute(query.order_by(_refused.at.desc()).limit(limit))
    return [RefusedUpgrade(Server(*row[:-4]), Size(*row[-4:-1]), row.at) for row in rows]
