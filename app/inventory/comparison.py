"""Working out what a read of the panel changes in the mirror. Nothing here writes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import Any

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.background import paced
from app.db.engine import among, now
from app.db.tables import allocations, gone_servers, nodes, servers
from app.inventory.change import MirrorChange, Port
from app.inventory.locations import Naming, namings
from app.inventory.poll_check import MirrorTotals
from app.inventory.port_comparison import compare_ports, free_ports_of_deleted
from app.inventory.rows import NodeRow, Server, are_different, read_nodes, read_servers
from app.inventory.transfers import follow_transfers
from app.inventory.warnings import warnings_about
from app.panel.node_tags import NodeTags
from app.panel.records import (
    Census,
    FoundServer,
    NodeReport,
    PanelKind,
    PanelLocation,
    PanelNode,
    PanelServer,
)
from app.placement.policy import Policy
from app.placement.sizes import Size, total


@dataclass(frozen=True, slots=True)
class Poll:
    """A poll's result: every node's settings and sums, without its servers or ports."""

    began: datetime
    kind: PanelKind
    reports: list[NodeReport]
    locations: list[PanelLocation] | None  # None if they were not read this time
    census: Census
    tags: Mapping[int, NodeTags] = field(default_factory=dict)  # by node, as last read


@dataclass(frozen=True, slots=True)
class Reading:
    """A read of some nodes' servers and ports, with a look-up of each server that was missing."""

    began: datetime
    reports: list[NodeReport]
    gone_nodes: Collection[int] = ()
    looked_up: Mapping[int, PanelServer | None] = field(default_factory=dict)  # None: gone
    port_owners: Mapping[int, int] = field(default_factory=dict)  # of those, by allocation id
    tags: Mapping[int, NodeTags] = field(default_factory=dict)  # by node, as last read

    def with_look_ups(self, found: Mapping[int, FoundServer | None]) -> "Reading":
        servers = {key: each.server if each else None for key, each in found.items()}
        present = filter(None, found.values())
        owners = {port: each.server.id for each in present for port in each.allocation_ids or ()}
        return replace(self, looked_up=servers, port_owners=owners)


async def compare_poll(
    connection: AsyncConnection,
    poll: Poll,
    totals: MirrorTotals,
    policy: Policy,
    *,
    skip: Collection[int],
) -> MirrorChange:
    """`skip` names the nodes that have been read since the poll began."""
    change = MirrorChange()
    reports = {report.id: report for report in poll.reports}
    async for row in paced(totals.nodes.values()):
        if row.id in skip:
            continue
        report = reports.get(row.id)
        if report is None:  # Missed by a shifting page, or gone: only a look-up can tell.
            after = _unreconciled(row, poll.began)
        elif report.node is None:
            after = replace(row, problem=report.problem)
        elif totals.has_another_as(report.node):  # Only a read of the new one can replace it.
            after = replace(row, problem="the panel has given its id to another node")
        else:
            agrees, polled = totals.agrees_with(report.node), report.node.sums.size
            after = _described(row, report.node, policy, poll.tags)
            after = (
                _reconciled(after, poll.began)
                if agrees
                else _unreconciled(after, poll.began, polled)
            )
        change.edit_node(row, after)

    declared = None
    if poll.kind is PanelKind.PELICAN:
        declared = _tag_locations(policy)
    elif poll.locations is not None:
        known = await namings(connection)
        declared = {str(place.id): _naming(place, known) for place in poll.locations}
    await _name_locations(connection, change, declared)
    return change


async def compare_reading(
    connection: AsyncConnection, reading: Reading, policy: Policy, *, polled_at: datetime | None
) -> MirrorChange:
    change = MirrorChange()
    node_ids = [*(report.id for report in reading.reports), *reading.gone_nodes]
    rows = await read_nodes(connection, among(nodes.c.id, node_ids))
    replaced = {
        report.id
        for report in reading.reports
        if report.node
        and report.id in rows
        and are_different(rows[report.id].uuid, report.node.uuid)
    }
    before, after, in_doubt = await _compare_servers(connection, reading, node_ids)
    await compare_ports(connection, change, reading.began, reading.reports, after, replaced)
    await _take_ports_of_arrivals(connection, change, reading, before, after)
    changed_ports = change.ports + change.assignments
    follow_transfers(after, reading.began, reading.reports, reading.gone_nodes, changed_ports)
    await _stamp_changes_of_room(connection, before, after)
    for server_id in before | after:
        change.edit_server(before.get(server_id), after.get(server_id))
    await free_ports_of_deleted(connection, change, reports=reading.reports)

    polled_since = polled_at is not None and reading.began < polled_at
    for report in reading.reports:
        row = None if report.id in replaced else rows.get(report.id)
        node = replace(row or NodeRow(report.id), problem=report.problem)
        held = _sum_on(report.id, after.values())
        if report.contents and not report.is_torn and node.unreconciled_since:
            # Whatever is still in doubt has happened since. A busy node must not become stale.
            node = replace(node, unreconciled_since=max(node.unreconciled_since, reading.began))
        if report.node and report.contents and not report.is_torn and report.id not in in_doubt:
            # Nothing was changing, so whatever does not add up is the panel's lasting word.
            gap = report.node.sums.gap_to(held)
            node = replace(node, gap=list(gap), warnings=warnings_about(report.contents, gap))
        expected = held.plus(Size(*node.gap))
        if row and row.location_id and polled_since:
            # A poll began later, so its settings and its sums stand.
            agreed = _sum_on(row.id, before.values()).plus(Size(*row.gap))
            polled = Size(*row.polled_sum) if row.polled_sum else agreed
            agrees = (polled.memory, polled.disk) == (expected.memory, expected.disk)
            node = (
                _reconciled(node, reading.began)
                if agrees
                else _unreconciled(node, reading.began, polled)
            )
        elif report.node:
            sums = report.node.sums
            node = _described(node, report.node, policy, reading.tags)
            agrees = not any(sums.gap_to(expected))
            node = (
                _reconciled(node, reading.began)
                if agrees
                else _unreconciled(node, reading.began, sums.size)
            )
        change.edit_node(rows.get(report.id), node)
    for node_id in reading.gone_nodes:
        # A node goes only after its servers, or a transferred one would be counted nowhere.
        row, occupied = rows.get(node_id), any(s.node_id == node_id for s in after.values())
        change.edit_node(
            row, replace(row, problem="deleted in the panel") if row and occupied else None
        )

    await _name_locations(connection, change, declared=None)
    return change


async def compare_tags(connection: AsyncConnection, policy: Policy) -> MirrorChange:
    """Where a new policy puts Pelican's nodes."""
    change = MirrorChange()
    for row in (await read_nodes(connection, nodes.c.location_id.is_not(None))).values():
        change.edit_node(row, replace(row, location_id=policy.location_of(row.tags)))
    await _name_locations(connection, change, _tag_locations(policy))
    return change


async def _compare_servers(
    connection: AsyncConnection, reading: Reading, node_ids: list[int]
) -> tuple[dict[int, Server], dict[int, Server], set[int]]:
    """The servers before and after, and the nodes on which the read is not the last word."""
    contents = {report.id: report.contents for report in reading.reports if report.contents}
    arriving = [
        (node_id, transfer.server)
        for node_id, inside in contents.items()
        for transfer in inside.transfers or ()
    ]
    # By id, because a transfer that ends mid-reply shows its server under both nodes.
    seen: dict[int, PanelServer | None] = {
        **{server.id: server for node_id, server in arriving if server.node != node_id},
        **{server.id: server for inside in contents.values() for server in inside.servers},
        **reading.looked_up,
    }
    concerned = or_(
        among(servers.c.node_id, node_ids),
        among(servers.c.moving_to, node_ids),
        among(servers.c.id, {*seen, *(server.id for _, server in arriving)}),
    )
    before = await read_servers(connection, concerned)
    after = dict(before)
    in_doubt = {server.node_id for server in before.values() if server.id not in seen}
    gone = await connection.execute(select(gone_servers).where(gone_servers.c.at > reading.began))
    gone_names = {name for row in gone for name in (row.server_id, row.external_id) if name}
    for server_id, deleted in list(seen.items()):
        if deleted and not gone_names.isdisjoint((server_id, deleted.external_id)):
            del seen[server_id]
            in_doubt.add(deleted.node)
    for server_id, server in seen.items():
        known = before.get(server_id)
        if known and known.read_at > reading.began:
            in_doubt |= {known.node_id, server.node if server else known.node_id}
            continue
        if server is None:
            after.pop(server_id, None)
        else:
            after[server_id] = Server.of(server, reading.began, known)
    return before, after, in_doubt


async def _stamp_changes_of_room(
    connection: AsyncConnection, before: Mapping[int, Server], after: dict[int, Server]
) -> None:
    """Date a server's new size, node or transfer from now, so that no read under way undoes it.

    A read that began after this one may still have reached the panel first. It would free room
    that this one has found taken.
    """
    room = attrgetter("size", "node_id", "moving_to")
    changed = [
        server for key, server in after.items() if room(server) != room(before.get(key, server))
    ]
    if changed:
        at = await now(connection)
        after.update((server.id, replace(server, read_at=at)) for server in changed)


async def _take_ports_of_arrivals(
    connection: AsyncConnection,
    change: MirrorChange,
    reading: Reading,
    before: Mapping[int, Server],
    after: Mapping[int, Server],
) -> None:
    """Assign the ports of the servers that were made on, or moved to, a node that was not read.

    Their holds and move plans let go of these ports now, before any read shows them taken.
    """
    read = {report.id for report in reading.reports if report.contents}
    homes = {
        key: server.node_id
        for key, server in after.items()
        if server.node_id not in read
        and (key not in before or before[key].node_id != server.node_id)
    }
    if owners := {key: owner for key, owner in reading.port_owners.items() if owner in homes}:
        port = allocations.c
        listed = select(port.node_id, port.id, port.ip, port.port).where(among(port.id, owners))
        change.assignments += (
            Port(row.node_id, row.id, row.ip, row.port, True, owners[row.id])
            for row in await connection.execute(listed)
            if row.node_id == homes[owners[row.id]]
        )


async def _name_locations(
    connection: AsyncConnection, change: MirrorChange, declared: dict[str, Naming] | None
) -> None:
    """Bring the declared locations up to date, and give every node's location a row."""
    homes = {edit.after.location_id for edit in change.nodes if edit.after} - {None}
    if declared is None and not homes:
        return
    before = await namings(connection)
    after = {str(home): Naming(str(home), declared=False) for home in homes} | before
    if declared is not None:
        after = {key: naming._replace(declared=False) for key, naming in after.items()} | declared
    change.locations = {key: naming for key, naming in after.items() if before.get(key) != naming}


def _naming(place: PanelLocation, known: Mapping[str, Naming]) -> Naming:
    """Callers and the policy go by its name, so one that cannot be read stays as it was."""
    former = known.get(str(place.id), Naming(str(place.id)))
    return Naming(former.name if "short" in place.unreadable else place.short, place.long)


def _tag_locations(policy: Policy) -> dict[str, Naming]:
    return {tag: Naming(tag) for tag in policy.location_tags}


def _described(
    row: NodeRow, node: PanelNode, policy: Policy, tags: Mapping[int, NodeTags]
) -> NodeRow:
    if own := tags.get(node.id):
        egg_ids = None if own.egg_ids is None else list(own.egg_ids)
        row = _edited(row, reserved_for=dict(own.reserved_for), egg_ids=egg_ids)
    return _edited(
        row,
        uuid=node.uuid or row.uuid,
        location_id=str(node.location_id or policy.location_of(node.tags)),
        name=node.name or row.name or f"node {node.id}",
        fqdn=node.fqdn or row.fqdn,
        wings_url=node.wings_url or row.wings_url,
        wings_ports=node.wings_ports or row.wings_ports,
        public=node.public,
        maintenance_mode=node.maintenance_mode,
        tags=list(node.tags),
        memory=node.size.memory,
        cpu=node.size.cpu,
        disk=node.size.disk,
        memory_overallocate=node.memory_overallocate,
        cpu_overallocate=node.cpu_overallocate or 0,
        disk_overallocate=node.disk_overallocate,
    )


def _reconciled(row: NodeRow, began: datetime) -> NodeRow:
    """A doubt that was raised after this read began is left for a later one to settle."""
    since = row.unreconciled_since
    return _edited(
        row, polled_sum=None, unreconciled_since=since if since and since > began else None
    )


def _unreconciled(row: NodeRow, since: datetime, polled: Size | None = None) -> NodeRow:
    return replace(
        row,
        polled_sum=row.polled_sum if polled is None else list(polled),
        unreconciled_since=row.unreconciled_since or since,
    )


def _edited(row: NodeRow, **values: Any) -> NodeRow:
    """`replace`, but with no copy if nothing differs, as for nearly every node in a poll."""
    is_same = attrgetter(*values)(row) == tuple(values.values())
    return row if is_same else replace(row, **values)


def _sum_on(node_id: int, among_servers: Iterable[Server]) -> Size:
    return total(server.size for server in among_servers if server.node_id == node_id)
