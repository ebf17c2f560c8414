"""Reading nodes' servers and ports into the mirror."""

from dataclasses import replace
from datetime import datetime

import structlog

from app.inventory.comparison import Reading
from app.panel.client import SERVER_PAGE, PanelClient
from app.panel.errors import Denied, PanelError
from app.panel.records import Discrepancy, NodeReport, PanelServer
from app.sync.mirror_writer import MirrorWriter

FEW_LOOK_UPS = 3

log = structlog.get_logger()


class NodeReader:
    def __init__(self, mirror: MirrorWriter) -> None:
        self._mirror = mirror
        self._discrepancies: dict[int, Discrepancy | None] = {}  # of each node's last reply

    async def read(self, panel: PanelClient, node_id: int) -> bool:
        """Read one node. False if it is still in doubt afterwards."""
        began = await self._mirror.now()
        report = await self._fetch(panel, node_id)
        if report and report.is_torn:
            began = await self._mirror.now()
            report = await self._fetch(panel, node_id)
        if report is None:
            return await self._settle(panel, Reading(began, [], gone_nodes=[node_id]))
        settled = await self._settle(panel, Reading(began, [report]))
        return settled and report.problem is None and not report.is_torn

    async def absorb(self, panel: PanelClient, began: datetime, page: list[NodeReport]) -> set[int]:
        """Apply a page, and return the ids of its nodes that need no second read."""
        reports = [report for report in map(self._compared_with_last, page) if not report.is_torn]
        await self._settle(panel, Reading(began, reports))
        return {report.id for report in reports}

    async def _fetch(self, panel: PanelClient, node_id: int) -> NodeReport | None:
        report = await panel.node(node_id)
        return report and self._compared_with_last(report)

    def _compared_with_last(self, report: NodeReport) -> NodeReport:
        """A discrepancy that two replies in a row have is no race, and more reads will not help."""
        last, this = self._discrepancies.get(report.id), report.discrepancy
        self._discrepancies[report.id] = this
        return replace(report, repeated=this is not None and this == last)

    async def _settle(self, panel: PanelClient, reading: Reading) -> bool:
        """Look up the servers whose place is in doubt, and apply the reading.

        One that left its node's list may be on another, and stays until that is known. One that
        two nodes claim is where the panel says it is when asked for it alone.
        """
        contents = {report.id: report.contents for report in reading.reports if report.contents}
        listed = [server for inside in contents.values() for server in inside.servers]
        places = {server.id: server.node for server in listed}
        mirrored = await self._mirror.places_of(places, or_on=[*contents, *reading.gone_nodes])
        doubtful = {key for key, node_id in mirrored.items() if places.get(key) != node_id}
        doubtful |= {server.id for server in listed if places[server.id] != server.node}
        if len(doubtful) > FEW_LOOK_UPS:  # What is already known must not wait for all the rest.
            await self._apply(reading)
        looked_up = await self._look_up(panel, doubtful)
        await self._apply(replace(reading, looked_up=looked_up))
        return len(looked_up) == len(doubtful)

    async def _apply(self, reading: Reading) -> None:
        change = await self._mirror.apply_reading(reading)
        for edit in change.nodes:
            problem = edit.after and edit.after.problem
            if edit.after and problem and problem != (edit.before and edit.before.problem):
                log.warning("Nothing is sold on a node.", node_id=edit.after.id, problem=problem)

    async def _look_up(self, panel: PanelClient, ids: set[int]) -> dict[int, PanelServer | None]:
        found: dict[int, PanelServer | None] = {}
        try:
            if len(ids) > FEW_LOOK_UPS + await self._mirror.server_count() // SERVER_PAGE:
                everything = await panel.servers()  # fewer requests than one for each
                return {server_id: everything.get(server_id) for server_id in ids}
            for server_id in sorted(ids):
                found[server_id] = await panel.server(server_id)
        except Denied:
            raise
        except PanelError as error:
            log.warning(str(error))
        return found
