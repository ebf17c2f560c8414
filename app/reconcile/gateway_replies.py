"""Servers that the gateway has seen in the panel's replies. They enter the mirror at once."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sqlalchemy import insert

from app.db.engine import CLOCK, now
from app.db.tables import gone_servers, nodes, servers
from app.inventory.change import MirrorChange, Port
from app.inventory.queries import locate_servers
from app.inventory.rows import NodeRow, Server, are_different, read_nodes, read_servers
from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.placement.sizes import Size
from app.reconcile.apply import apply_change, mirror_transaction
from app.reservations.writer import Writer


async def note_server(
    writer: Writer,
    server: PanelServer,
    *,
    resized_from: Size | None = None,
    ports: Sequence[Allocation] = (),
) -> None:
    """`ports` are those that a new server was given.

    The panel writes its reply before it waits on Wings, so the mirror may by now know better.
    """
    async with mirror_transaction(writer) as transaction:
        connection, change = transaction.connection, MirrorChange()
        known = (await read_servers(connection, servers.c.id == server.id)).get(server.id)
        # Stamped now, because a read that began before the panel answered may not show this.
        seen = Server.of(server, await now(connection))
        before = known
        if known and are_different(known.uuid, seen.uuid):
            known = None  # Another server had this id.
        disputed = known is not None and known.size not in (seen.size, resized_from)
        if known:
            size = Size(*map(max, known.size, seen.size)) if disputed else seen.size
            seen = replace(
                seen, status=known.status, memory=size.memory, cpu=size.cpu, disk=size.disk
            )
        change.edit_server(before, seen)
        for row in (await read_nodes(connection, nodes.c.id == server.node)).values():
            if ports and server.allocation == ports[0].id:
                change.ports = [Port(row.id, *port, assigned=True) for port in ports]
            if disputed or not (known or change.ports):
                _have_reread(change, row, seen.read_at)
        await apply_change(transaction, change)


async def note_ports_taken(writer: Writer, node_id: int, ports: Sequence[Allocation]) -> None:
    """The panel refused one of these. None is offered again until the node has been re-read."""
    async with mirror_transaction(writer) as transaction:
        connection, change = transaction.connection, MirrorChange()
        for row in (await read_nodes(connection, nodes.c.id == node_id)).values():
            change.ports = [Port(row.id, *port, assigned=True) for port in ports]
            _have_reread(change, row, await now(connection))
        await apply_change(transaction, change)


async def note_gone(writer: Writer, server_id: int) -> None:
    async with mirror_transaction(writer) as transaction:
        connection, change = transaction.connection, MirrorChange()
        for found in await locate_servers(connection, [server_id], ()):
            node_id = found.server.node_id
            change.edit_server(found.server, None)
            await connection.execute(insert(gone_servers).values(server_id=server_id, at=CLOCK))
            if found.allocation:
                change.ports = [Port(node_id, *found.allocation, assigned=False)]
            for row in (await read_nodes(connection, nodes.c.id == node_id)).values():
                _have_reread(change, row, await now(connection))
        await apply_change(transaction, change)


def _have_reread(change: MirrorChange, row: NodeRow, at: datetime) -> None:
    """Its sums will match the next poll, but only a read of the node shows all its ports."""
    change.edit_node(row, replace(row, unreconciled_since=row.unreconciled_since or at))
