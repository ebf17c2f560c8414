"""A difference between the mirror and the panel, and how it is written."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import Table, case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.bulk import encoded, given
from app.db.engine import CLOCK, among, now
from app.db.prepared import Prepared, among_given
from app.db.tables import (
    allocations,
    node_checks,
    node_failures,
    node_loads,
    nodes,
    reservations,
    servers,
)
from app.inventory.former_nodes import remember_departed
from app.inventory.locations import Naming, Touched, name_locations, new_version
from app.inventory.rows import NodeRow, Server, are_different, as_row

Row = TypeVar("Row", NodeRow, Server)

_ports = given(allocations, "ports")
_IS_GIVEN = (allocations.c.node_id == _ports.c.node_id) & (allocations.c.id == _ports.c.id)
_DROP_PORTS = Prepared(delete(allocations).where(_IS_GIVEN))
_ASSIGN_PORTS = Prepared(
    update(allocations)
    .where(_IS_GIVEN)
    .values(
        assigned=_ports.c.assigned,
        server_id=_ports.c.server_id,
        written_at=CLOCK,
        freed_at=case(
            (allocations.c.assigned & ~_ports.c.assigned, CLOCK), else_=allocations.c.freed_at
        ),
    )
)
_HOMES = Prepared(select(nodes.c.id, nodes.c.location_id).where(among_given(nodes.c.id, "ids")))
_NEWEST_RESERVATION = Prepared(select(func.max(reservations.c.number)))


@dataclass(frozen=True, slots=True)
class Edit(Generic[Row]):
    """`before` is None for a new row, and `after` for one that is gone."""

    before: Row | None
    after: Row | None

    @property
    def states(self) -> list[Row]:
        return [row for row in (self.before, self.after) if row is not None]

    @property
    def reuses_id(self) -> bool:
        """Whether the panel has given the id to another node or server, as after a restore."""
        return bool(self.before and self.after and are_different(self.before.uuid, self.after.uuid))

    @property
    def departed(self) -> Row | None:
        """The node or server that is no longer there."""
        return self.before if self.after is None or self.reuses_id else None

    @property
    def arrived(self) -> Row | None:
        """The node or server that was not there before."""
        return self.after if self.before is None or self.reuses_id else None


class Port(NamedTuple):
    node_id: int
    id: int
    ip: str
    port: int
    assigned: bool
    server_id: int | None = None  # if it is known


@dataclass(slots=True)
class MirrorChange:
    locations: dict[str, Naming] = field(default_factory=dict)
    nodes: list[Edit[NodeRow]] = field(default_factory=list)
    servers: list[Edit[Server]] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)  # that are new, or have a new address
    dropped_ports: list[Port] = field(default_factory=list)
    assignments: list[Port] = field(default_factory=list)  # that have only been taken or freed
    nodes_to_reread: set[int] = field(default_factory=set)  # as this read was too early for them

    def __bool__(self) -> bool:
        return any((self.locations, self.nodes, self.servers, self._all_ports))

    @property
    def _all_ports(self) -> list[Port]:
        return [*self.ports, *self.dropped_ports, *self.assignments]

    @property
    def is_structural(self) -> bool:
        """Whether it changes which nodes, locations and addresses there are, or how they relate."""
        regrouped = (
            edit.arrived or edit.departed or len({(n.location_id, n.fqdn) for n in edit.states}) > 1
            for edit in self.nodes
        )
        return bool(self.locations or self.ports or self.dropped_ports) or any(regrouped)

    @property
    def external_keys(self) -> set[str]:
        """Of the servers that it changes, before and after."""
        return {key for edit in self.servers for row in edit.states if (key := row.external_key)}

    def edit_node(self, before: NodeRow | None, after: NodeRow | None) -> None:
        if before != after:
            self.nodes.append(Edit(before, after))

    def edit_server(self, before: Server | None, after: Server | None) -> None:
        if before and after and not after.memory and not are_different(before.uuid, after.uuid):
            after = replace(after, last_memory=before.memory or before.last_memory)
        if before != after:
            self.servers.append(Edit(before, after))

    @property
    def node_ids(self) -> set[int]:
        """Every node whose figures this changes."""
        return {
            *(row.id for edit in self.nodes for row in edit.states),
            *(server.node_id for edit in self.servers for server in edit.states),
            *(row.moving_to for edit in self.servers for row in edit.states if row.moving_to),
            *(port.node_id for port in self._all_ports),
        }

    async def homes(self, connection: AsyncConnection) -> dict[str, set[int]]:
        """The nodes that it touches, under each location that they are in before or after it."""
        stored = await _HOMES.fetch(connection, ids=list(self.node_ids)) if self else []
        edited = [(row.id, row.location_id) for edit in self.nodes for row in edit.states]
        homes = defaultdict(set)
        for node_id, location_id in [*stored, *edited]:
            if location_id is not None:
                homes[location_id].add(node_id)
        return homes

    async def write(self, connection: AsyncConnection, homes: dict[str, set[int]]) -> None:
        """Write it and version each location that it touches. The caller holds their locks."""
        await name_locations(connection, self.locations)
        await _forget_departed(connection, self.nodes)
        await _write_edits(connection, nodes, self.nodes)
        await _write_edits(connection, servers, await _with_naming_order(connection, self.servers))
        await _upsert(connection, allocations, await _dated(connection, self.ports))
        await _write_ports(connection, _DROP_PORTS, self.dropped_ports)
        # A server may be learnt of before its node is read. Its port is taken all the same.
        primaries = (
            Port(server.node_id, server.allocation_id, "", 0, True, server.id)
            for edit in self.servers
            if (server := edit.after) and server.allocation_id
            if edit.arrived or server.node_id != edit.states[0].node_id
        )
        await _write_ports(connection, _ASSIGN_PORTS, [*self.assignments, *primaries])
        for location_id in {*homes, *self.locations}:
            # The policy may know a location by its name.
            touched = Touched(
                homes.get(location_id, set()), everything=location_id in self.locations
            )
            await new_version(connection, location_id, touched)


async def _forget_departed(connection: AsyncConnection, edits: list[Edit[NodeRow]]) -> None:
    """So that a node which gets the id of another, now or later, inherits nothing from it."""
    if node_ids := [edit.departed.id for edit in edits if edit.departed]:
        for table in (allocations, node_checks, node_loads, node_failures):
            await connection.execute(delete(table).where(among(table.c.node_id, node_ids)))
        await remember_departed(connection, [edit.departed for edit in edits if edit.departed])


async def _with_naming_order(
    connection: AsyncConnection, edits: list[Edit[Server]]
) -> list[Edit[Server]]:
    """Give each server its `named_after`: the old one, unless its external id is new to it."""
    if not edits:
        return edits
    [(newest,)] = await _NEWEST_RESERVATION.fetch(connection)

    def ordered(edit: Edit[Server]) -> Edit[Server]:
        before, after = edit.before, edit.after
        if after is None:
            return edit
        if before and not edit.reuses_id and before.external_key == after.external_key:
            return Edit(before, replace(after, named_after=before.named_after))
        return Edit(before, replace(after, named_after=newest or 0))

    return list(map(ordered, edits))


async def _dated(connection: AsyncConnection, ports: list[Port]) -> list[dict[str, Any]]:
    at = await now(connection) if ports else None
    return [{**port._asdict(), "written_at": at} for port in ports]


async def _write_edits(connection: AsyncConnection, table: Table, edits: list[Edit[Row]]) -> None:
    await _upsert(connection, table, [as_row(edit.after) for edit in edits if edit.after])
    if gone := [edit.before.id for edit in edits if edit.before and not edit.after]:
        await connection.execute(delete(table).where(among(table.c.id, gone)))


async def _upsert(connection: AsyncConnection, table: Table, rows: list[dict[str, Any]]) -> None:
    key_of = itemgetter(*table.primary_key.columns.keys())
    # One statement may write a row only once, and a garbled reply may name one twice.
    if latest := {key_of(row): row for row in rows}:
        await _upsert_into(table).fetch(connection, rows=encoded(latest.values()))


@cache
def _upsert_into(table: Table) -> Prepared:
    statement = insert(table).from_select(list(table.c), select(given(table, "rows")))
    values = {column.name: column for column in statement.excluded if not column.primary_key}
    return Prepared(statement.on_conflict_do_update(constraint=table.primary_key, set_=values))


async def _write_ports(connection: AsyncConnection, statement: Prepared, ports: list[Port]) -> None:
    if latest := {(port.node_id, port.id): port._asdict() for port in ports}:
        await statement.fetch(connection, ports=encoded(latest.values()))
