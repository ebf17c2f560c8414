"""Servers that the gateway has seen in the panel's replies. They enter the mirror at once."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from app.db.engine import now
from app.db.tables import nodes, servers
from app.inventory.change import MirrorChange, Port
from app.inventory.machines import locate_servers
from app.inventory.rows import NodeRow, Server, read_nodes, read_servers
from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.reservations.books import Books
from app.reservations.mirroring import apply_change, mirror_transaction


async def note_server(
    books: Books, server: PanelServer, *, written: bool, ports: Sequence[Allocation] = ()
) -> None:
    """`written` if the reply is to a write; `ports` are those that a new server was given."""
    async with mirror_transaction(books) as transaction:
        connection, change = transaction.connection, MirrorChange()
        known = (await read_servers(connection, servers.c.id == server.id)).get(server.id)
        # Stamped now, because a read that began before the panel answered may not show this.
        seen = Server.of(server, await now(connection))
        if known and written:
            # The panel waits on Wings before it replies, so a poll may have seen the install end.
            seen = replace(seen, status=known.status)
        change.edit_server(known, seen)
        for row in (await read_nodes(connection, nodes.c.id == server.node)).values():
            if ports and server.allocation == ports[0].id:
                change.ports = [Port(row.id, *port, assigned=True) for port in ports]
            elif known is None:
                _have_reread(change, row, seen.read_at)
        await apply_change(transaction, change)


async def note_gone(books: Books, server_id: int) -> None:
    async with mirror_transaction(books) as transaction:
        connection, change = transaction.connection, MirrorChange()
        for found in await locate_servers(connection, [server_id], ()):
            node_id = found.server.node_id
            change.edit_server(found.server, None)
            if found.allocation:
                change.ports = [Port(node_id, *found.allocation, assigned=False)]
            for row in (await read_nodes(connection, nodes.c.id == node_id)).values():
                _have_reread(change, row, await now(connection))
        await apply_change(transaction, change)


def _have_reread(change: MirrorChange, row: NodeRow, at: datetime) -> None:
    """Its sums will match the next poll, but only a read of the node shows all its ports."""
    change.edit_node(row, replace(row, unreconciled_since=row.unreconciled_since or at))
