"""Handing holds over when a node's re-read is late.

A poll that finds a node's sums changed waits a moment for the node to be read. After that it has
to charge the new sums, or the room of a server made by hand would be sold. But if the change was a
hold's server, or its upgrade, the sale would then count twice until the read arrived. So the few
servers that could be to blame are looked up first: the panel's newest, and those that have an
upgrade on that node. They enter the mirror, with their ports, which hands their holds over.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from app.inventory.comparison import Poll, Reading
from app.inventory.poll_check import MirrorTotals
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.panel.records import FoundServer
from app.sync.mirror_writer import MirrorWriter

PATIENCE = 1.0  # seconds. If the whole panel is slow, the poll must not wait long for this too.
SPARE_SERVERS = 10  # beyond the growth of the count, which deletions may have offset
MOST_UPGRADES = 3


async def explain_late_nodes(
    panel: PanelClient, mirror: MirrorWriter, poll: Poll, totals: MirrorTotals
) -> None:
    if not (late := mirror.unread_since(_newly_changed(poll, totals), poll.began)):
        return
    awaits_servers, upgrading = await mirror.awaited_servers(late)
    servers: dict[int, FoundServer] = {}
    with suppress(PanelError, TimeoutError):  # The re-read will show it all.
        async with asyncio.timeout(PATIENCE):
            if awaits_servers:
                count = max(0, poll.census.total - totals.server_count) + SPARE_SERVERS
                servers = {each.server.id: each for each in await panel.newest_servers(count)}
            for server_id in sorted(upgrading - servers.keys())[:MOST_UPGRADES]:
                if upgraded := await panel.server(server_id):
                    servers[server_id] = upgraded
    late = mirror.unread_since(late, poll.began)
    if found := {key: each for key, each in servers.items() if each.server.node in late}:
        await mirror.apply_reading(Reading(poll.began, []).with_look_ups(found))


def _newly_changed(poll: Poll, totals: MirrorTotals) -> Collection[int]:
    """The nodes whose sums neither the mirror nor an earlier poll accounts for."""
    return [
        node.id
        for report in poll.reports
        if (node := report.node) and (row := totals.nodes.get(node.id))
        if not (totals.agrees_with(node) or totals.has_another_as(node))
        and row.polled_sum != list(node.sums.size)
    ]
