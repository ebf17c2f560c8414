"""What the gateway has seen in the panel's replies. It enters the mirror at once."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Protocol

from sqlalchemy import bindparam, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, among, now
from app.db.prepared import Prepared
from app.db.tables import gone_servers, nodes, panel_state, servers
from app.errors import Busy
from app.inventory.change import MirrorChange, Port
from app.inventory.held_together import ports_held_with
from app.inventory.port_comparison import free_ports_of_deleted
from app.inventory.queries import locate_servers
from app.inventory.rows import Server, are_different, read_nodes
from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.placement.sizes import Size
from app.reconcile.apply import apply_change, write_mirror
from app.reservations.writer import LONGEST_WAIT, Command, Transaction, Writer
from app.values import external_key

_CLOCK_AND_SERVER = Prepared(
    select(CLOCK, servers).select_from(
        panel_state.outerjoin(servers, servers.c.id == bindparam("server"))
    )
)


class Observation(Protocol):
    async def compare(self, connection: AsyncConnection) -> MirrorChange:
        """Work out what it changes in the mirror."""


async def note(
    writer: Writer,
    seen: Observation,
    then: Command[Any] | None = None,
    location_ids: Collection[str] = (),
) -> None:
    """Put an observation in the mirror, and run a command on these locations in the same commit.

    Only one mirror transaction runs at a time. So a process's observations wait their turn here,
    where they hold no connection, and where the leader's next write does not queue behind them all.
    """

    async def write(transaction: Transaction) -> None:
        await apply_change(transaction, await seen.compare(transaction.connection), then=then)

    queued_at = time.monotonic()
    async with writer.observations_turn:
        if time.monotonic() - queued_at > LONGEST_WAIT:
            raise Busy("The queue is too long. Nothing was done.")
        await write_mirror(writer, write, location_ids)


@dataclass(frozen=True, slots=True)
class ServerSeen:
    """The panel writes its reply before it waits on Wings, so the mirror may by now know better.

    So it replaces only the size and the node that it is known to be newer than. Where the mirror
    has any other, the larger size is charged until the node has been read again.
    """

    server: PanelServer
    resized_from: Size | None = None
    ports: Sequence[Allocation] = ()  # that the call gave it
    other_ports_changed: bool = False
    moved_from: int | None = None

    async def compare(self, connection: AsyncConnection) -> MirrorChange:
        server, change = self.server, MirrorChange()
        # Stamped now, because a read that began before the panel answered may not show this.
        [(at, *columns)] = await _CLOCK_AND_SERVER.fetch(connection, server=server.id)
        before = known = Server(*columns) if columns[0] else None
        seen = Server.of(server, at, known)
        if known and are_different(known.uuid, seen.uuid):
            known = None  # Another server had this id.
        disputed = known is not None and (
            known.size not in (seen.size, self.resized_from)
            or known.node_id not in (seen.node_id, self.moved_from)
        )
        if known and disputed:
            size = Size(*map(max, known.size, seen.size))
            seen = replace(known, read_at=at, memory=size.memory, cpu=size.cpu, disk=size.disk)
        elif known:
            seen = replace(seen, status=known.status)
        change.edit_server(before, seen)
        change.assignments = [Port(server.node, *port, True, server.id) for port in self.ports]
        if not self.ports and server.allocation and (not known or known.node_id != seen.node_id):
            held = await ports_held_with(connection, server.node, [server.allocation])
            change.assignments = [Port(server.node, *port, True, server.id) for port in held]
        ports_are_known = known or server.allocation in (None, *(port.id for port in self.ports))
        node_ids = {server.node, (known or seen).node_id}
        if disputed or len(node_ids) > 1 or self.other_ports_changed or not ports_are_known:
            await _have_reread(connection, change, node_ids, at)
        return change


@dataclass(frozen=True, slots=True)
class ServerGone:
    """The panel has no server with this id, or with this external id.

    That is recorded even if the mirror has none either. A read that is still on its way may have
    seen a server that the panel made and took back, and must not hand a hold over to it.
    """

    server_id: int | None
    external_id: str | None = None
    ports: Sequence[Allocation] = ()  # that its order gave it

    async def compare(self, connection: AsyncConnection) -> MirrorChange:
        change, at = MirrorChange(), await now(connection)
        gone = {"server_id": self.server_id or 0, "external_id": self.external_id, "at": at}
        await connection.execute(insert(gone_servers).values(gone))
        ids = [self.server_id] if self.server_id else []
        keys = [external_key(self.external_id)] if self.external_id else []
        given: list[Allocation] = []
        for found in await locate_servers(connection, ids, keys):
            server = found.server
            if server.id in ids or server.external_id == self.external_id:  # Pelican minds case.
                change.edit_server(server, None)
                given += self.ports if found.allocation in self.ports else ()
                await _have_reread(connection, change, [server.node_id], at)
        await free_ports_of_deleted(connection, change, given=[port.id for port in given])
        return change


@dataclass(frozen=True, slots=True)
class PortsInDoubt:
    """The next poll is to read these nodes again. Until then, the `refused` ports are not sold."""

    node_ids: Collection[int]
    refused: Sequence[Port] = ()

    async def compare(self, connection: AsyncConnection) -> MirrorChange:
        change = MirrorChange(assignments=list(self.refused))
        await _have_reread(connection, change, self.node_ids, await now(connection))
        return change


async def _have_reread(
    connection: AsyncConnection, change: MirrorChange, node_ids: Collection[int], at: datetime
) -> None:
    """A node's sums may match the next poll, but only a read of the node shows its ports."""
    for row in (await read_nodes(connection, among(nodes.c.id, node_ids))).values():
        change.edit_node(row, replace(row, unreconciled_since=row.unreconciled_since or at))
