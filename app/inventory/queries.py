"""Reading the mirror in the form that placement works on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database, among
from app.db.prepared import Prepared, among_given
from app.db.tables import allocations, nodes, servers
from app.inventory.freshness import read_panel_state
from app.inventory.health import read_health
from app.inventory.rows import NodeRow, Server, Tally, count_servers, read_nodes, tally_servers
from app.inventory.twins import TWINS, own, read_twins, twin
from app.placement.health import Health
from app.placement.node import MirroredNode
from app.placement.ports import Address, Allocation, PortPool
from app.placement.sizes import Limits, Size

_port = allocations.c
_last_freed = func.array_agg(_port.port).aggregate_order_by(_port.freed_at.desc())
_NODES = Prepared(select(nodes).where(among_given(nodes.c.id, "ids")))
_PORTS_BY_IP = Prepared(
    select(
        _port.node_id, _port.ip, _last_freed.filter(_port.freed_at.is_not(None), ~_port.assigned)
    )
    .add_columns(*map(func.array_agg, (_port.id, _port.port, _port.assigned)))
    .where(among_given(_port.node_id, "ids"))
    .group_by(_port.node_id, _port.ip)
    .order_by(func.min(_port.id))
)


async def read_mirrored_nodes(
    connection: AsyncConnection, location_id: str, node_ids: Collection[int] | None
) -> list[MirroredNode]:
    """A location's nodes, or those of `node_ids` that are in it."""
    if node_ids is None:
        rows = await read_nodes(connection, nodes.c.location_id == location_id)
    else:
        found = await _NODES.fetch(connection, ids=list(node_ids))
        rows = {row.id: NodeRow(*row) for row in found if row.location_id == location_id}
    tallies = await tally_servers(connection, rows)
    health = await read_health(connection, rows)

    shared = await _shared_addresses(connection, rows)
    addresses: dict[int, dict[str, Address]] = defaultdict(dict)
    for node_id, ip, freed, *columns in await _PORTS_BY_IP.fetch(connection, ids=list(rows)):
        addresses[node_id][ip] = Address.of(ip, zip(*columns, strict=True), freed or ())
    for (node_id, ip), there in shared.items():
        address = addresses[node_id].get(ip) or Address.of(ip, ())  # It may only overlap its own.
        addresses[node_id][ip] = address.shared_with(there, chain.from_iterable(there.values()))
    if shared:
        rows = await _with_wings_ports_of_twins(connection, rows, shared)

    return [
        _mirrored_node(
            row, tallies.get(row.id, Tally()), PortPool(addresses[row.id].values()), health[row.id]
        )
        for row in rows.values()
    ]


async def _shared_addresses(
    connection: AsyncConnection, node_ids: Collection[int]
) -> dict[tuple[int, str], dict[int, list[int]]]:
    """For each node and IP that has twins, the ports that are assigned on each of them."""
    if not (twins := await read_twins(connection, node_ids)):
        return {}
    port = allocations.c
    rows = await connection.execute(
        select(port.node_id, port.ip, func.array_agg(port.port))
        .where(among(port.node_id, {each.twin_id for each in twins}), port.assigned)
        .group_by(port.node_id, port.ip)
    )
    assigned = {(node_id, ip): list(ports) for node_id, ip, ports in rows}
    shared: dict[tuple[int, str], dict[int, list[int]]] = defaultdict(dict)
    for node_id, ip, twin_id in twins:
        shared[node_id, ip][twin_id] = assigned.get((twin_id, ip), [])
    return shared


async def _with_wings_ports_of_twins(
    connection: AsyncConnection,
    rows: dict[int, NodeRow],
    shared: Mapping[tuple[int, str], Collection[int]],
) -> dict[int, NodeRow]:
    """A second Wings on a machine takes its ports from every node there."""
    twins = await read_nodes(connection, among(nodes.c.id, set(chain(*shared.values()))))
    rows = dict(rows)
    for (node_id, _), twin_ids in shared.items():
        theirs = (port for key in twin_ids if key in twins for port in twins[key].wings_ports)
        both = {*rows[node_id].wings_ports, *theirs}
        rows[node_id] = replace(rows[node_id], wings_ports=sorted(both))
    return rows


def _mirrored_node(row: NodeRow, tally: Tally, ports: PortPool, health: Health) -> MirroredNode:
    return MirroredNode(
        id=row.id,
        name=row.name,
        fqdn=row.fqdn,
        public=row.public,
        maintenance_mode=row.maintenance_mode,
        size=Limits(row.memory, row.cpu, row.disk),
        overallocate=Size(row.memory_overallocate, row.cpu_overallocate, row.disk_overallocate),
        ports=ports,
        server_count=tally.count,
        server_sum=tally.sum,
        unlimited_servers=tally.unlimited,
        polled_sum=Size(*row.polled_sum) if row.polled_sum else None,
        unreconciled_since=row.unreconciled_since,
        problem=row.problem,
        tags=tuple(row.tags),
        eggs=tally.eggs,
        health=health,
        overhead_memory=tally.overhead_memory,
        lifted_limits=tally.lifted_limits,
        gap=Size(*row.gap),
        warnings=tuple(row.warnings),
        wings_ports=tuple(row.wings_ports),
        reserved_for=row.reserved_for,
        egg_ids=None if row.egg_ids is None else frozenset(row.egg_ids),
    )


@dataclass(frozen=True, slots=True)
class LocatedServer:
    """A server and where it is. The last two are None until its node has been read."""

    server: Server
    location_id: str | None
    allocation: Allocation | None
    shares_its_ip: bool  # with another server


def _locating() -> Prepared:
    primary = (allocations.c.node_id == servers.c.node_id) & (
        allocations.c.id == servers.c.allocation_id
    )
    other, its_port = servers.alias(), allocations.alias()
    shares_its_ip = exists().where(
        other.c.node_id == servers.c.node_id,
        other.c.id != servers.c.id,
        its_port.c.node_id == other.c.node_id,
        its_port.c.id == other.c.allocation_id,
        its_port.c.ip == allocations.c.ip,
    )
    in_use_on_a_twin = (
        exists()
        .select_from(TWINS.join(its_port, its_port.c.node_id == twin.c.node_id))
        .where(own.c.node_id == servers.c.node_id, own.c.ip == allocations.c.ip)
        .where(its_port.c.ip == own.c.ip, its_port.c.assigned)
    )
    shared = shares_its_ip | in_use_on_a_twin
    wanted = among_given(servers.c.id, "ids") | among_given(servers.c.external_key, "keys")
    return Prepared(
        select(servers, nodes.c.location_id, allocations.c.ip, allocations.c.port, shared)
        .outerjoin(nodes, nodes.c.id == servers.c.node_id)
        .outerjoin(allocations, primary)
        .where(wanted)
        .order_by(servers.c.id)
    )


_LOCATE = _locating()


async def locate_servers(
    connection: AsyncConnection, ids: Collection[int], external_keys: Collection[str]
) -> list[LocatedServer]:
    if not ids and not external_keys:
        return []
    rows = await _LOCATE.fetch(connection, ids=list(ids), keys=list(external_keys))
    found = []
    for *columns, location_id, ip, port, shared in rows:
        server = Server(*columns)
        primary_id = server.allocation_id
        allocation = Allocation(primary_id, ip, port) if primary_id and port else None
        found.append(LocatedServer(server, location_id, allocation, shared))
    return found


class PlacedPort(NamedTuple):
    location_id: str
    node_id: int
    allocation: Allocation


async def locate_allocations(
    connection: AsyncConnection, ids: Collection[int]
) -> dict[int, PlacedPort]:
    port = allocations.c
    rows = await connection.execute(
        select(nodes.c.location_id, port.node_id, port.id, port.ip, port.port)
        .join_from(allocations, nodes)
        .where(among(port.id, ids), nodes.c.location_id.is_not(None))
    )
    return {row.id: PlacedPort(row.location_id, row.node_id, Allocation(*row[2:])) for row in rows}


@dataclass(frozen=True, slots=True)
class Summary:
    kind: str | None
    as_of: datetime | None
    nodes: int
    servers: int
    unreadable_nodes: list[int]


async def summarise(database: Database) -> Summary:
    async with database.snapshot() as connection:
        state = await read_panel_state(connection)
        nodes = await read_nodes(connection)
        count = await count_servers(connection)
    unreadable = sorted(node.id for node in nodes.values() if node.problem)
    return Summary(state.kind, state.polled_at, len(nodes), count, unreadable)
