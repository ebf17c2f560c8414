"""The mirror's servers, each beside the reservation that sold it. These are plain reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select, true

from app.db.engine import Database, among
from app.db.tables import nodes, reservations, servers
from app.inventory.rows import Server, read_servers
from app.reservations.model import Kind, Reservation, Status
from app.values import external_key

_hold = reservations.c
# An order that was held twice has two reservations for its server. The later one stands for it.
_SALE = (
    select(_hold.id, _hold.client)
    .where(_hold.server_id == servers.c.id, ~_hold.server_gone)
    .where(_hold.kind == Kind.CREATE, _hold.status == Status.FULFILLED)
    .order_by(-_hold.number)
    .limit(1)
    .lateral("sale")
)


@dataclass(frozen=True, slots=True)
class ServerFilters:
    external_id: str | None = None
    node_id: int | None = None
    location_id: str | None = None
    sold: bool | None = None


class ListedServer(NamedTuple):
    server: Server
    location_id: str | None  # None until its node has been read
    reservation_id: str | None
    client: str | None


async def list_servers(
    database: Database, filters: ServerFilters, *, after: int, limit: int
) -> list[ListedServer]:
    """List the servers whose ids are past `after`, in the order of their ids."""
    exact = {
        servers.c.external_key: filters.external_id and external_key(filters.external_id),
        servers.c.node_id: filters.node_id,
        nodes.c.location_id: filters.location_id,
    }
    query = (
        select(servers, nodes.c.location_id, _SALE)
        .select_from(servers.outerjoin(nodes, nodes.c.id == servers.c.node_id))
        .outerjoin(_SALE, true())
        .where(servers.c.id > after)
        .where(*(column == value for column, value in exact.items() if value is not None))
    )
    if filters.sold is not None:
        query = query.where(_SALE.c.id.is_not(None) if filters.sold else _SALE.c.id.is_(None))
    async with database.snapshot() as connection:
        rows = await connection.execute(query.order_by(servers.c.id).limit(limit))
    return [ListedServer(Server(*row[:-3]), *row[-3:]) for row in rows]


async def servers_of(database: Database, holds: Iterable[Reservation]) -> dict[int, Server]:
    """Read these reservations' servers, by id. It costs nothing while none of them has one."""
    if not (ids := {hold.present_server_id for hold in holds} - {None}):
        return {}
    async with database.autocommit() as connection:
        return await read_servers(connection, among(servers.c.id, ids))
