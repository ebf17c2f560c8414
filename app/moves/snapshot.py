"""Reading servers as things to move: each with its ports, its sale's terms and its rules."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import paced
from app.db.engine import among
from app.db.tables import IS_LIVE, allocations, reservations, servers
from app.inventory.queries import locate_servers
from app.inventory.rows import Server, read_servers
from app.moves.planning.layout import Layout, Mover
from app.placement.fleet import Fleet
from app.placement.policy import EggPolicy
from app.placement.ports import Allocation, PortRequest
from app.placement.request import PlacementRequest, label_set
from app.placement.rules import MemberNodes, RuleBook, with_stand_in
from app.policy.rules import rules_reaching
from app.reservations import storage
from app.reservations.claim_storage import find_claims
from app.reservations.claims import larger, subject_of_server
from app.reservations.location_view import LocationView
from app.reservations.model import Kind, Reservation
from app.reservations.prefetch import cart_rules, member_nodes_of, seat_new_servers

NODES_AT_ONCE = 10  # so that reading a large location keeps no sale waiting

_hold = reservations.c
_ANY_EGG = EggPolicy()


class Resident(NamedTuple):
    """A mirrored server."""

    server: Server
    mover: Mover
    incoming: tuple[Allocation, ...]  # its ports on the node that it is being transferred to


@dataclass(frozen=True, slots=True)
class Snapshot:
    view: LocationView
    # By server id. They may have left the location.
    residents: dict[int, Resident] = field(default_factory=dict)
    book: RuleBook = field(default_factory=RuleBook)
    member_nodes: MemberNodes = field(default_factory=dict)

    def layout(self, without: Collection[str] = ()) -> Layout:
        """The location, leaving out the claims of these owners."""
        arrivals = set(map(_arrival, without))
        members = {name: at for name, at in self.member_nodes.items() if name not in arrivals}
        return Layout(fleet_without(self.view, without), self.book, members)


def fleet_without(view: LocationView, owners: Collection[str]) -> Fleet:
    """Unlike the view's own method, this goes on counting other claims for the same servers."""
    view = view.copy()
    for owner in owners:
        view.discard(owner)
    return view.fleet


def _arrival(owner: str) -> str:
    """What the rules know a claim by. No external id can contain a NUL."""
    return f"\0{owner}"


async def read_snapshot(
    connection: AsyncConnection,
    view: LocationView,
    *,
    node_ids: Collection[int] = (),
    server_ids: Collection[int] = (),
    members: Iterable[str | None] = (),
) -> Snapshot:
    """Read these servers and all on these nodes, with the rules on them and on `members`."""
    residents = await read_residents(connection, view, among(servers.c.id, server_ids))
    ordered = sorted(node_ids)
    for start in range(0, len(ordered), NODES_AT_ONCE):
        batch = among(servers.c.node_id, ordered[start : start + NODES_AT_ONCE])
        residents |= await read_residents(connection, view, batch)
    named = (resident.server.external_key for resident in residents.values())
    book, member_nodes = await _read_rules(connection, view, set(filter(None, [*named, *members])))
    return Snapshot(view, residents, book, member_nodes)


async def read_residents(
    connection: AsyncConnection, view: LocationView, which: ColumnElement[bool]
) -> dict[int, Resident]:
    found = await read_servers(connection, which)
    if not found:
        return {}
    is_sale = among(_hold.server_id, found), _hold.kind == Kind.CREATE, ~_hold.server_gone
    sales = {sale.server_id: sale for sale in await storage.read(connection, *is_sale)}
    ports = await _read_ports(connection, found.values())
    return {
        server.id: Resident(
            server,
            _mover(view, server, sales.get(server.id), ports[server.id, server.node_id]),
            ports[server.id, server.moving_to],
        )
        async for server in paced(found.values())
    }


def mover_of_hold(hold: Reservation) -> Mover:
    return Mover(hold.id, hold.node_id, hold.request, None, hold.allocations, hold.member)


async def _read_ports(
    connection: AsyncConnection, owners: Collection[Server]
) -> dict[tuple[int, int | None], tuple[Allocation, ...]]:
    """By server and node, the primary one first."""
    port = allocations.c
    primaries = {(server.node_id, server.allocation_id): server.id for server in owners}
    node_ids = {node for server in owners for node in (server.node_id, server.moving_to) if node}
    is_theirs = among(port.server_id, [server.id for server in owners]) | among(
        port.id, [port_id for _, port_id in primaries if port_id]
    )
    rows = await connection.execute(
        select(port.server_id, port.node_id, port.id, port.ip, port.port)
        .where(among(port.node_id, node_ids), is_theirs)
        .order_by(port.port)
    )
    found: dict[tuple[int, int | None], tuple[Allocation, ...]] = defaultdict(tuple)
    for owner, node_id, *allocation in rows:
        if primary_of := primaries.get((node_id, allocation[0])):
            found[primary_of, node_id] = Allocation(*allocation), *found[primary_of, node_id]
        elif owner:
            found[owner, node_id] += (Allocation(*allocation),)
    return found


def _mover(
    view: LocationView, server: Server, sale: Reservation | None, ports: tuple[Allocation, ...]
) -> Mover:
    egg = view.policy.eggs.get(server.egg or 0, _ANY_EGG)
    size = server.size
    for claim in view.claims_for(subject_of_server(server.id)):
        if claim.size and (claim.owner in view.holds or claim.call):  # Its upgrade goes with it.
            size = larger(view.policy_for(server.node_id), size, claim.size)
    asked = sale.ports if sale else egg.ports.to_request()
    count = len(ports) or int(server.allocation_id is not None)
    dedicated = bool(ports and (sale.kept_ip if sale else asked.dedicated_ip))
    # Its ranges and its adjacency still bind it if the ports that it has now keep to them.
    keeps_shape = asked.count == count and (asked.takes_any or asked.among(ports) is not None)
    request = PlacementRequest(
        size,
        replace(asked if keeps_shape else PortRequest(count), dedicated_ip=dedicated),
        label_set(egg.labels, sale.labels if sale else ()),
        label_set(egg.prefer_labels, sale.prefer_labels if sale else ()),
        server.egg,
    )
    member = sale.member if sale and sale.colocation else server.external_key
    extra = server.last_memory, server.overhead_memory
    return Mover(server.id, server.node_id, request, server.size, ports, member, *extra)


async def _read_rules(
    connection: AsyncConnection, view: LocationView, keys: set[str]
) -> tuple[RuleBook, MemberNodes]:
    is_placed = or_(IS_LIVE, _hold.server_id.is_not(None) & ~_hold.server_gone)
    holds = await storage.read(connection, _hold.cart_id.is_not(None), is_placed)
    rules = await rules_reaching(
        connection, keys.union(filter(None, (h.external_key for h in holds)))
    )
    rules += cart_rules(holds)
    if not rules:
        return RuleBook(), {}
    members = {name for rule in rules for name in rule.members if "\0" not in name}
    holds += await storage.read(connection, among(_hold.external_key, members), IS_LIVE)
    server_ids = {server_id for hold in holds if (server_id := hold.present_server_id)}
    located = await locate_servers(connection, server_ids, members)
    member_nodes = dict(member_nodes_of(holds, located))

    # A server that is bound for another node keeps its rivals off that one too.
    in_carts = {hold.present_server_id: hold.member for hold in holds if hold.colocation}
    for server in (found.server for found in located):
        name = in_carts.get(server.id, server.external_key)
        for claim in view.claims_for(subject_of_server(server.id)):
            if claim.node_id != server.node_id:
                member_nodes[arrival := _arrival(claim.owner)] = claim.node_id
                rules = with_stand_in(rules, name, arrival)
    calls = await find_claims(connection, external_keys=members)
    return RuleBook(seat_new_servers(rules, member_nodes, calls)), member_nodes
