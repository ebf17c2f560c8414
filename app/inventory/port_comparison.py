"""Working out which ports a read of some nodes adds, drops, takes or frees."""

from collections.abc import Collection, Iterable

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import allocations, reservations
from app.inventory.change import MirrorChange, Port
from app.inventory.held_together import ports_held_with
from app.panel.records import Contents, NodeReport


async def compare_ports(
    connection: AsyncConnection,
    change: MirrorChange,
    reports: list[NodeReport],
    behind: set[int],
    replaced: set[int],
) -> None:
    """`behind` names the nodes of whose servers the mirror knows more than this read does.

    The stored ports of the `replaced` ones are another node's, and are deleted with it.
    """
    lasting = {report.id for report in reports if report.repeated}
    contents = {report.id: report.contents for report in reports if report.contents}
    stored = await _stored_ports(connection, contents.keys() - replaced)
    for node_id, inside in contents.items():
        taken = await _held_with(connection, node_id, inside)
        # A reply that is behind can show that a port has been taken, but not that one is freed.
        outdated = node_id in behind or (bool(taken) and node_id not in lasting)
        before, after = stored.get(node_id, {}), {}
        for found in inside.allocations:
            assigned = found.assigned or (found.ip, found.port) in taken
            _, _, was_assigned, last_owner = before.get(found.id, (None, None, False, None))
            assigned |= outdated and was_assigned
            owner = inside.owners.get(found.id, last_owner) if assigned else None
            after[found.id] = found.ip, found.port, assigned, owner
        if after != before:
            for key, port in after.items():
                if (was := before.get(key)) != port:
                    is_in_place = was is not None and was[:2] == port[:2]
                    changed = change.assignments if is_in_place else change.ports
                    changed.append(Port(node_id, key, *port))
            change.dropped_ports += (Port(node_id, k, *before[k]) for k in before if k not in after)


async def free_ports_of_deleted(
    connection: AsyncConnection, change: MirrorChange, reports: Iterable[NodeReport] = ()
) -> None:
    """Free the ports of the servers that `change` deletes, but for any that a report shows taken.

    A hold that comes back in the same write needs its ports, and cannot wait for a later read.
    """
    deleted = [edit.before for edit in change.servers if edit.before and not edit.after]
    if not deleted:
        return
    shown = (each for report in reports if report.contents for each in report.contents.allocations)
    taken = {each.id for each in shown if each.assigned}
    port = allocations.c
    owned = select(port.node_id, port.id, port.ip, port.port).where(
        among(port.node_id, {server.node_id for server in deleted}),
        among(port.server_id, [server.id for server in deleted]),
    )
    freed = [
        Port(row.node_id, row.id, row.ip, row.port, assigned=False)
        for row in await connection.execute(owned)
        if row.id not in taken
    ]
    change.assignments[:0] = freed  # so that whatever else is known of a port is written over this


async def _stored_ports(
    connection: AsyncConnection, node_ids: Collection[int]
) -> dict[int, dict[int, tuple[str, int, bool, int | None]]]:
    """By node and id. As arrays and plain tuples, since a page may have tens of thousands."""
    port = allocations.c
    fields = port.id, port.ip, port.port, port.assigned, port.server_id
    rows = await connection.execute(
        select(port.node_id, *map(func.array_agg, fields))
        .where(among(port.node_id, node_ids))
        .group_by(port.node_id)
    )
    return {
        node_id: dict(zip(ids, zip(*columns, strict=True), strict=True))
        for node_id, ids, *columns in rows
    }


async def _held_with(
    connection: AsyncConnection, node_id: int, inside: Contents
) -> set[tuple[str, int]]:
    """The primary ports that are wrongly shown as free, and those that were held along with one."""
    ports = {(primary.ip, primary.port) for primary in inside.wrongly_free}
    if not ports:
        return ports
    primary_ids = {primary.id for primary in inside.wrongly_free}
    held = await ports_held_with(connection, node_id, primary_ids)
    ports |= {(port.ip, port.port) for port in held}
    server_ids = [server.id for server in inside.servers if server.allocation in primary_ids]
    sold = select(reservations.c.allocations).where(
        among(reservations.c.server_id, server_ids), ~reservations.c.server_gone
    )
    return ports | {(ip, port) for given in await connection.scalars(sold) for _, ip, port in given}
