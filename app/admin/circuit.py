"""Closing a node's circuit on the word of staff who have repaired it."""

from sqlalchemy import delete, select

from app.db.engine import now
from app.db.tables import node_failures, nodes
from app.errors import NodeNotFound
from app.events.feed import Event, record
from app.inventory.locations import Touched, new_version
from app.reconcile.apply import mirror_transaction
from app.reservations.writer import Writer


async def forget_failures(writer: Writer, node_id: int, *, actor: str) -> str:
    """Forget every failure of a node, and return its name. Doing it twice is harmless."""
    home = select(nodes.c.name, nodes.c.location_id).where(nodes.c.id == node_id)
    async with mirror_transaction(writer) as transaction:  # so that the node stays where it is
        connection = transaction.connection
        node = (await connection.execute(home)).first()
        if node is None or node.location_id is None:
            raise NodeNotFound(f"The panel had no node {node_id} when it was last read.")
        await transaction.lock([node.location_id])
        theirs = delete(node_failures).where(node_failures.c.node_id == node_id)
        if forgotten := (await connection.execute(theirs)).rowcount:
            await new_version(connection, node.location_id, Touched({node_id}))
            data = {"node_id": node_id, "failures": forgotten}
            await record(
                connection, [Event("node.repaired", await now(connection), actor, None, data)]
            )
    return str(node.name)
