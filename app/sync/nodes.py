"""Reading nodes' servers and ports into the mirror."""

from collections.abc import Collection
from datetime import datetime

import structlog

from app.db.engine import Database
from app.inventory.comparison import Reading
from app.panel.client import PanelClient
from app.panel.errors import Denied, PanelError
from app.panel.records import NodeReport, PanelServer
from app.placement.sizes import total
from app.sync.mirror import Mirror

log = structlog.get_logger()


class NodeReader:
    def __init__(self, database: Database, mirror: Mirror, panel: PanelClient) -> None:
        self._database, self._mirror, self._panel = database, mirror, panel
        self.knock_on: set[int] = set()  # nodes that a read of another has shown to have changed

    async def read(self, node_id: int) -> bool:
        """Read one node. False if it is still in doubt afterwards."""
        began = await self._database.now()
        report = await self._panel.node(node_id)
        if report and _is_torn(report):
            began = await self._database.now()
            report = await self._panel.node(node_id)
        if report is None:
            return await self._apply(began, [], gone_nodes=[node_id])
        return await self._apply(began, [report]) and _is_sound(report)

    async def absorb(self, began: datetime, page: list[NodeReport]) -> set[int]:
        """Apply a page, and return the ids of its nodes that need no second read."""
        reports = [report for report in page if not _is_torn(report)]
        await self._apply(began, reports)
        return {report.id for report in reports}

    async def _apply(
        self, began: datetime, reports: list[NodeReport], gone_nodes: Collection[int] = ()
    ) -> bool:
        contents = {report.id: report.contents for report in reports if report.contents}
        listed = {server.id for inside in contents.values() for server in inside.servers}
        missing = await self._mirror.server_ids_on([*contents, *gone_nodes]) - listed
        looked_up = await self._look_up(missing)
        change = await self._mirror.apply_reading(Reading(began, reports, gone_nodes, looked_up))

        self.knock_on |= change.node_ids - {*contents, *gone_nodes, *(r.id for r in reports)}
        for edit in change.nodes:
            problem = edit.after and edit.after.problem
            if edit.after and problem and problem != (edit.before and edit.before.problem):
                log.warning("Nothing is sold on a node", node_id=edit.after.id, problem=problem)
        return len(looked_up) == len(missing)

    async def _look_up(self, server_ids: set[int]) -> dict[int, PanelServer | None]:
        """A server that left its node's list may be on another. Until that is known, it stays."""
        found = {}
        for server_id in sorted(server_ids):
            try:
                found[server_id] = await self._panel.server(server_id)
            except Denied:
                raise
            except PanelError as error:
                log.warning(str(error), server_id=server_id)
                break
        return found


def _is_torn(report: NodeReport) -> bool:
    """Whether the node changed while the panel was writing the reply."""
    if not report.node or not report.contents:
        return False
    servers = {server.id: server.size for server in report.contents.servers}
    return not report.node.sums.match(total(servers.values()))


def _is_sound(report: NodeReport) -> bool:
    return report.problem is None and not _is_torn(report)
