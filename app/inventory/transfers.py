"""Following transfers that staff start in the panel.

While a server is being transferred, the panel goes on listing it under its old node and leaves
both nodes' sums alone. The one trace is that some ports of the new node are assigned to it. So a
read of a node is the last word on which servers are coming to it: it sets their `moving_to`, and
clears that of any whose ports there have been freed, which is how a failure shows. A success shows
as the server changing node, and `Server.of` then clears it in the same write.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from app.inventory.change import Port
from app.inventory.rows import Server
from app.panel.records import NodeReport


def follow_transfers(
    servers: dict[int, Server],
    began: datetime,
    reports: Iterable[NodeReport],
    gone_nodes: Collection[int],
    changed_ports: Iterable[Port],
) -> None:
    """Bring `moving_to` up to date in `servers`, which has all that the read concerns.

    A read can end only a transfer that was known before it `began`.
    """
    incoming: dict[int, dict[int, list[int]]] = {
        report.id: {each.server.id: each.allocation_ids for each in report.contents.transfers}
        for report in reports
        if report.contents and report.contents.transfers is not None
    } | {node_id: {} for node_id in gone_nodes}
    for server in servers.values():
        is_over = server.moving_to in incoming and server.id not in incoming[server.moving_to]
        if is_over and (server.read_at <= began or server.moving_to in gone_nodes):
            servers[server.id] = server.moving(None)

    just_assigned = {(port.node_id, port.server_id) for port in changed_ports}
    for node_id, arrivals in incoming.items():
        for server_id, allocation_ids in arrivals.items():
            known = servers.get(server_id)
            if known is None or known.node_id == node_id:
                continue
            # Ports left behind on a third node, as by Pelican's cancel, give way to a newer start.
            if known.moving_to in (None, node_id) or (node_id, server_id) in just_assigned:
                servers[server_id] = known.moving(node_id, allocation_ids)
