"""Twins: nodes that list the same address, so that a port on it can be sold only once.

An address is the same on two nodes if they have one host name, or if it is globally routable.
`node_addresses` has a row for each address of each node, which a join with itself turns into twins.
Twins may be in different locations. Such locations are marked `shares_ports`, and a writer that
locks one of them locks them all.

A wildcard, such as 0.0.0.0, overlaps the other addresses of its machine. So a node also gets a row
for each address of a node with its host name that overlaps one of its own. It has no allocations
there, but it sees what is taken there, and `placement/port_limits.py` does the rest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from ipaddress import ip_address
from typing import NamedTuple

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.prepared import Prepared, among_given
from app.db.tables import allocations, locations, node_addresses, nodes
from app.inventory.change import MirrorChange
from app.inventory.locations import Touched, new_version
from app.placement.addresses import overlapping

EVERY_HOST = ""

own, twin = node_addresses.alias("own"), node_addresses.alias("twin")
TWINS = own.join(
    twin, (twin.c.ip == own.c.ip) & (twin.c.host == own.c.host) & (twin.c.node_id != own.c.node_id)
)
_READ = Prepared(
    select(own.c.node_id, own.c.ip, twin.c.node_id)
    .select_from(TWINS)
    .where(among_given(own.c.node_id, "nodes"))
)


class Twin(NamedTuple):
    node_id: int
    ip: str
    twin_id: int


async def read_twins(connection: AsyncConnection, node_ids: Collection[int]) -> set[Twin]:
    return {Twin(*row) for row in await _READ.fetch(connection, nodes=list(node_ids))}


async def follow_twins(connection: AsyncConnection, change: MirrorChange) -> set[int]:
    """Pass a change that has just been written on to the twins of its nodes, and return those."""
    before = after = await read_twins(connection, change.node_ids)
    if await _update_addresses(connection, change):
        after = await read_twins(connection, change.node_ids)
    if not (twin_ids := {each.twin_id for each in before | after}):
        return set()
    moved = any(len({row.location_id for row in edit.states}) > 1 for edit in change.nodes)
    regrouped = moved or before != after
    if regrouped:
        await _mark_locations(connection)
    # A view that gains or loses a twin must also read the twin's holds, or forget them.
    affected = twin_ids | {each.node_id for each in before | after}
    homes = select(nodes.c.location_id, nodes.c.id).where(among(nodes.c.id, affected))
    touched: dict[str, Touched] = defaultdict(lambda: Touched(everything=regrouped))
    for location_id, node_id in await connection.execute(homes):
        touched[location_id].node_ids.add(node_id)
    for location_id, inside in touched.items():
        await new_version(connection, location_id, inside)
    return twin_ids


async def _update_addresses(connection: AsyncConnection, change: MirrorChange) -> bool:
    """Returns whether any address came or went."""
    node_ids = {port.node_id for port in (*change.ports, *change.dropped_ports)}
    former_hosts: set[str] = set()
    for edit in change.nodes:
        if not (edit.before and edit.after and edit.before.fqdn == edit.after.fqdn):
            node_ids.update(row.id for row in edit.states)
            former_hosts.update(_host_name(row.fqdn) for row in edit.states)
    if not node_ids:
        return False
    host = func.rtrim(func.lower(nodes.c.fqdn), ".", type_=nodes.c.fqdn.type)
    hosts = {
        *former_hosts,
        *await connection.scalars(select(host).where(among(nodes.c.id, node_ids))),
    }
    node_ids |= set(await connection.scalars(select(nodes.c.id).where(among(host, hosts))))
    listed = await connection.execute(
        select(nodes.c.id, allocations.c.ip, nodes.c.fqdn)
        .join_from(nodes, allocations)
        .where(among(nodes.c.id, node_ids), nodes.c.fqdn != "", nodes.c.location_id.is_not(None))
        .distinct()
    )
    rows = _address_rows(listed.all())
    theirs = among(node_addresses.c.node_id, node_ids)
    if rows == set(map(tuple, await connection.execute(select(node_addresses).where(theirs)))):
        return False
    await connection.execute(delete(node_addresses).where(theirs))
    if rows:
        values = [{"node_id": node_id, "ip": ip, "host": host} for node_id, ip, host in rows]
        await connection.execute(insert(node_addresses), values)
    return True


def _address_rows(listed: Iterable[tuple[int, str, str]]) -> set[tuple[int, str, str]]:
    """Turn the (node, ip, fqdn) of whole machines into the rows of `node_addresses`."""
    by_host: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for node_id, ip, fqdn in listed:
        by_host[_host_name(fqdn)].append((node_id, ip))
    rows = set()
    for host, addresses in by_host.items():
        others = overlapping({ip for _, ip in addresses})
        for node_id, own_ip in addresses:
            rows |= {(node_id, ip, _host_of(ip, host)) for ip in (own_ip, *others[own_ip])}
    return rows


def _host_name(fqdn: str) -> str:
    return fqdn.lower().rstrip(".")


def _host_of(ip: str, host_name: str) -> str:
    """The host within which an address is unique."""
    try:
        is_global = ip_address(ip).is_global
    except ValueError:
        is_global = False
    return EVERY_HOST if is_global else host_name


async def _mark_locations(connection: AsyncConnection) -> None:
    here, there = nodes.alias(), nodes.alias()
    sharing = (
        select(here.c.location_id)
        .select_from(TWINS.join(here, here.c.id == own.c.node_id))
        .join(there, there.c.id == twin.c.node_id)
        .where(here.c.location_id != there.c.location_id)
    )
    await connection.execute(update(locations).values(shares_ports=locations.c.id.in_(sharing)))
