"""Working out which ports a read of some nodes adds, drops, takes or frees."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import allocations, reservations
from app.inventory.change import MirrorChange, Port
from app.inventory.held_together import ports_held_with
from app.inventory.rows import Server
from app.panel.records import Contents, NodeReport

# A port's IP and number, whether it is assigned, and to which server if that is known.
_State = tuple[str, int, bool, int | None]


async def compare_ports(
    connection: AsyncConnection,
    change: MirrorChange,
    began: datetime,
    reports: list[NodeReport],
    servers: Mapping[int, Server],
    replaced: set[int],
) -> None:
    """Add a read's ports to `change`. `servers` are as the mirror will have them after the read.

    A reply that is behind can show that a port has been taken, but not that one is freed. The
    stored ports of the `replaced` nodes are another node's, and are deleted with it.
    """
    counted = defaultdict(set)
    for server in servers.values():
        counted[server.node_id].add(server.id)
    lasting = {report.id for report in reports if report.repeated}
    contents = {report.id: report.contents for report in reports if report.contents}
    stored, written_since = await _stored_ports(connection, contents.keys() - replaced, began)
    for node_id, inside in contents.items():
        taken = await _held_with(connection, node_id, inside)
        is_torn = bool(taken) and node_id not in lasting
        listed = {server.id for server in inside.servers}
        unlisted, deleted = counted[node_id] - listed, listed - servers.keys()
        before, after = stored.get(node_id, {}), {}
        for found in inside.allocations:
            _, _, was_assigned, last_owner = before.get(found.id, (None, None, False, None))
            assigned = found.assigned or (found.ip, found.port) in taken
            owner = inside.owners.get(found.id, last_owner) if assigned else None
            # A server that is still counted keeps its ports, and one with no owner may be its.
            may_be_kept = is_torn or last_owner in unlisted or (unlisted and last_owner is None)
            if owner in deleted or (may_be_kept and not assigned):
                assigned, owner = was_assigned, last_owner
            elif was_assigned and found.id in written_since:
                if (assigned, owner) != (True, last_owner):
                    change.nodes_to_reread.add(node_id)
                assigned, owner = True, last_owner
            after[found.id] = found.ip, found.port, assigned, owner
        _note_differences(change, node_id, before, after)


async def free_ports_of_deleted(
    connection: AsyncConnection,
    change: MirrorChange,
    *,
    reports: Iterable[NodeReport] = (),
    given: Iterable[int] = (),
) -> None:
    """Free the ports of the servers that `change` deletes, but for any that a report shows taken.

    A hold that comes back in the same write needs its ports, and cannot wait for a later read. A
    port with no known owner is freed if it was a server's primary, or was `given` to it.
    """
    deleted = [server for edit in change.servers if (server := edit.departed)]
    if not deleted:
        return
    shown = (each for report in reports if report.contents for each in report.contents.allocations)
    taken = {each.id for each in shown if each.assigned}
    theirs = [*given, *(server.allocation_id for server in deleted if server.allocation_id)]
    port = allocations.c
    owned = select(port.node_id, port.id, port.ip, port.port).where(
        among(port.node_id, {server.node_id for server in deleted}),
        among(port.server_id, [server.id for server in deleted])
        | (port.server_id.is_(None) & among(port.id, theirs)),
    )
    freed = [
        Port(row.node_id, row.id, row.ip, row.port, assigned=False)
        for row in await connection.execute(owned)
        if row.id not in taken
    ]
    change.assignments[:0] = freed  # first, so that any other assignment of a port counts instead


def _note_differences(
    change: MirrorChange, node_id: int, before: dict[int, _State], after: dict[int, _State]
) -> None:
    if after == before:
        return
    for key, port in after.items():
        if (was := before.get(key)) != port:
            is_in_place = was is not None and was[:2] == port[:2]
            changed = change.assignments if is_in_place else change.ports
            changed.append(Port(node_id, key, *port))
    change.dropped_ports += (Port(node_id, k, *before[k]) for k in before if k not in after)


async def _stored_ports(
    connection: AsyncConnection, node_ids: Collection[int], moment: datetime
) -> tuple[dict[int, dict[int, _State]], set[int]]:
    """The ports by node and id, and the ids of those that have been written since the moment.

    They are read as arrays and kept as plain tuples, since a page may have tens of thousands.
    """
    port = allocations.c
    fields = port.id, port.ip, port.port, port.assigned, port.server_id
    newer = func.array_agg(port.id).filter(port.written_at > moment)
    rows = await connection.execute(
        select(port.node_id, newer, *map(func.array_agg, fields))
        .where(among(port.node_id, node_ids))
        .group_by(port.node_id)
    )
    stored, written_since = {}, set[int]()
    for node_id, newer_ids, ids, *columns in rows:
        stored[node_id] = dict(zip(ids, zip(*columns, strict=True), strict=True))
        written_since.update(newer_ids or ())
    return stored, written_since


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
