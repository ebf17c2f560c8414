"""Reading nodes' servers and ports into the mirror."""

from dataclasses import replace
from datetime import datetime

import structlog

from app.inventory.comparison import Reading
from app.panel.client import SERVER_PAGE, PanelClient
from app.panel.errors import Denied, PanelError
from app.panel.records import NodeReport, PanelServer
from app.sync.mirror import Mirror

FEW_MISSING = 3

log = structlog.get_logger()


class NodeReader:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    async def read(self, panel: PanelClient, node_id: int) -> bool:
        """Read one node. False if it is still in doubt afterwards."""
        began = await self._mirror.now()
        report = await panel.node(node_id)
        if report and report.is_torn:
            began = await self._mirror.now()
            report = await panel.node(node_id)
        if report is None:
            return await self._settle(panel, Reading(began, [], gone_nodes=[node_id]))
        settled = await self._settle(panel, Reading(began, [report]))
        return settled and report.problem is None and not report.is_torn

    async def absorb(self, panel: PanelClient, began: datetime, page: list[NodeReport]) -> set[int]:
        """Apply a page, and return the ids of its nodes that need no second read."""
        reports = [report for report in page if not report.is_torn]
        await self._settle(panel, Reading(began, reports))
        return {report.id for report in reports}

    async def _settle(self, panel: PanelClient, reading: Reading) -> bool:
        """A server that left its node's list may be on another. Until that is known, it stays."""
        contents = {report.id: report.contents for report in reading.reports if report.contents}
        listed = {server.id for inside in contents.values() for server in inside.servers}
        missing = await self._mirror.server_ids_on([*contents, *reading.gone_nodes]) - listed
        if len(missing) > FEW_MISSING:  # What is already known must not wait for all the rest.
            await self._apply(reading)
        looked_up = await self._look_up(panel, missing)
        await self._apply(replace(reading, looked_up=looked_up))
        return len(looked_up) == len(missing)

    async def _apply(self, reading: Reading) -> None:
        change = await self._mirror.apply_reading(reading)
        for edit in change.nodes:
            problem = edit.after and edit.after.problem
            if edit.after and problem and problem != (edit.before and edit.before.problem):
                log.warning("Nothing is sold on a node.", node_id=edit.after.id, problem=problem)

    async def _look_up(self, panel: PanelClient, ids: set[int]) -> dict[int, PanelServer | None]:
        found: dict[int, PanelServer | None] = {}
        try:
            if len(ids) > FEW_MISSING + await self._mirror.server_count() // SERVER_PAGE:
                everything = await panel.servers()  # fewer requests than one for each
                return {server_id: everything.get(server_id) for server_id in ids}
            for server_id in sorted(ids):
                found[server_id] = await panel.server(server_id)
        except Denied:
            raise
        except PanelError as error:
            log.warning(str(error))
        return found
