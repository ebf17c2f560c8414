"""The mirror's rows, as values that can be compared with what the panel now says.

Their fields are in the order of their tables' columns.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.prepared import Prepared, among_given
from app.db.tables import nodes, servers
from app.panel.records import PanelServer
from app.placement.sizes import RESOURCES, Size
from app.values import external_key

# The fields of `Server` that come from one of `PanelServer`, where their names differ.
_FIELDS_FROM = {
    "allocation": ["allocation_id"],
    "external_id": ["external_id", "external_key"],
}


def are_different(uuid: str | None, other: str | None) -> bool:
    """Whether these are the UUIDs of two things. One that is unknown proves nothing."""
    return bool(uuid and other and uuid != other)


@dataclass(frozen=True, slots=True)
class NodeRow:
    """The defaults describe a node of which nothing is known: it has nothing to sell."""

    id: int
    uuid: str | None = None
    location_id: str | None = None
    name: str = ""
    fqdn: str = ""
    public: bool = False
    maintenance_mode: bool = False
    tags: list[str] = field(default_factory=list)
    memory: int | None = 0
    cpu: int | None = 0
    disk: int | None = 0
    memory_overallocate: int = 0
    cpu_overallocate: int = 0
    disk_overallocate: int = 0
    polled_sum: list[int] | None = None
    unreconciled_since: datetime | None = None
    problem: str | None = None
    gap: list[int] = field(default_factory=lambda: [0, 0, 0])
    warnings: list[str] = field(default_factory=list)
    wings_url: str | None = None
    wings_ports: list[int] = field(default_factory=list)
    reserved_for: dict[str, int] = field(default_factory=dict)
    egg_ids: list[int] | None = None


@dataclass(frozen=True, slots=True)
class Server:
    id: int
    node_id: int
    allocation_id: int | None
    external_id: str | None
    external_key: str | None
    egg: int | None
    status: str | None
    memory: int
    cpu: int
    disk: int
    read_at: datetime = field(compare=False)
    uuid: str | None = None
    named_after: int = field(default=0, compare=False)  # `MirrorChange.write` sets it
    overhead_memory: int = 0
    last_memory: int = field(default=0, compare=False)  # `MirrorChange.edit_server` sets it
    # During a transfer: the node that it is going to, and the ids of its allocations there.
    moving_to: int | None = None
    moving_to_allocations: list[int] = field(default_factory=list, hash=False)

    @classmethod
    def of(cls, server: PanelServer, read_at: datetime, known: "Server | None" = None) -> "Server":
        """What the panel did not say readably stays as it is `known`."""
        row = cls(
            server.id,
            server.node,
            server.allocation,
            server.external_id,
            external_key(server.external_id or "") or None,
            server.egg,
            server.status,
            *server.size,
            read_at,
            server.uuid,
            overhead_memory=server.overhead_memory,
        )
        if known is None or are_different(known.uuid, server.uuid):
            return row
        if known.moving_to and known.node_id == row.node_id:  # Only its target shows a transfer.
            row = row.moving(known.moving_to, known.moving_to_allocations)
        if not server.unreadable:
            return row
        odd_fields = set(server.unreadable) - {"node"}  # It is where it is listed.
        kept = (name for odd in odd_fields for name in _FIELDS_FROM.get(odd, [odd]))
        return replace(row, **{name: getattr(known, name) for name in kept})

    def moving(self, node_id: int | None, allocation_ids: Iterable[int] = ()) -> "Server":
        return replace(self, moving_to=node_id, moving_to_allocations=sorted(allocation_ids))

    @property
    def size(self) -> Size:
        return Size(self.memory, self.cpu, self.disk)


def as_row(value: NodeRow | Server) -> dict[str, Any]:
    return {column.name: getattr(value, column.name) for column in fields(value)}


async def read_nodes(
    connection: AsyncConnection, *where: ColumnElement[bool]
) -> dict[int, NodeRow]:
    rows = await connection.execute(select(nodes).where(*where))
    return {row.id: NodeRow(*row) for row in rows}


async def read_servers(
    connection: AsyncConnection, where: ColumnElement[bool]
) -> dict[int, Server]:
    rows = await connection.execute(select(servers).where(where))
    return {row.id: Server(*row) for row in rows}


async def count_servers(connection: AsyncConnection) -> int:
    return (await connection.execute(select(func.count()).select_from(servers))).scalar_one()


@dataclass(frozen=True, slots=True)
class Tally:
    """One node's servers, added up."""

    count: int = 0
    sum: Size = field(default_factory=Size)
    unlimited: Size = field(default_factory=Size)
    eggs: frozenset[int] = frozenset()
    overhead_memory: int = 0
    lifted_limits: tuple[int, ...] = ()


_limits = [servers.c[resource] for resource in RESOURCES]
_TALLY = Prepared(
    select(
        servers.c.node_id,
        func.count(),
        func.array_agg(servers.c.egg.distinct()),
        func.sum(servers.c.overhead_memory),
        func.array_agg(servers.c.last_memory).filter(servers.c.last_memory > 0),
        *(func.sum(limit) for limit in _limits),
        *(func.count().filter(limit == 0) for limit in _limits),
    )
    .where(among_given(servers.c.node_id, "nodes"))
    .group_by(servers.c.node_id)
)


async def tally_servers(connection: AsyncConnection, node_ids: Collection[int]) -> dict[int, Tally]:
    rows = await _TALLY.fetch(connection, nodes=list(node_ids))
    return {
        node_id: Tally(
            count,
            Size(*map(int, figures[:3])),
            Size(*figures[3:]),
            frozenset(filter(None, eggs)),
            int(overhead),
            tuple(lifted or ()),
        )
        for node_id, count, eggs, overhead, lifted, *figures in rows
    }
