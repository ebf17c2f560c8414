"""What the mirror holds, as far as a poll can check it."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import servers
from app.inventory.rows import NodeRow, Server, are_different, read_nodes, read_servers
from app.panel.records import Census, NodeReport, PanelNode
from app.placement.sizes import NOTHING, RESOURCES, Size

_SUMS = select(
    servers.c.node_id, func.count(), *(func.sum(servers.c[resource]) for resource in RESOURCES)
).group_by(servers.c.node_id)


@dataclass(frozen=True, slots=True)
class MirrorTotals:
    nodes: dict[int, NodeRow]
    sums: dict[int, Size]  # of each node's servers
    server_count: int
    lacks_newest_on: int | None  # the node of the panel's newest server, unless that is mirrored

    def agrees_with(self, node: PanelNode) -> bool:
        """Whether its sums are those of its mirrored servers, but for the gap that is known."""
        known_gap = Size(*self.nodes[node.id].gap) if node.id in self.nodes else NOTHING
        return node.sums.gap_to(self.sums.get(node.id, NOTHING)) == known_gap

    def has_another_as(self, node: PanelNode) -> bool:
        """Whether the node that is mirrored under this one's id is a different one."""
        return node.id in self.nodes and are_different(self.nodes[node.id].uuid, node.uuid)

    def differing_nodes(self, reports: list[NodeReport], *, also: Iterable[int]) -> set[int]:
        """The nodes that a poll shows to be new, changed or missing, or that were unreadable."""
        differing = {*also, *(self.nodes.keys() ^ {report.id for report in reports})}
        differing |= {r.id for r in self.nodes.values() if r.problem or r.unreconciled_since}
        for report in reports:
            if report.node is None:  # Garbled even in the list, so a read of it would be too.
                differing.discard(report.id)
            elif self.has_another_as(report.node) or not self.agrees_with(report.node):
                differing.add(report.id)
        if self.lacks_newest_on:  # That gives away a server with no limits, which moves no sum.
            differing.add(self.lacks_newest_on)
        return differing


async def read_totals(connection: AsyncConnection, census: Census) -> MirrorTotals:
    rows = (await connection.execute(_SUMS)).all()
    sums = {node_id: Size(*map(int, amounts)) for node_id, _, *amounts in rows}
    lacks_newest_on = None
    if newest := census.newest:
        known = (await read_servers(connection, servers.c.id == newest.id)).get(newest.id)
        if known is None or known != Server.of(newest, known.read_at, known):
            lacks_newest_on = newest.node
    return MirrorTotals(
        await read_nodes(connection), sums, sum(row[1] for row in rows), lacks_newest_on
    )
