"""Reading nodes' servers and ports into the mirror."""

from dataclasses import replace
from datetime import datetime

import structlog

from app.inventory.comparison import Reading
from app.panel.client import SERVER_PAGE, PanelClient
from app.panel.errors import Denied, PanelError
from app.panel.records import Discrepancy, FoundServer, NodeReport, Transfer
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
        report = await _with_transfers(panel, report)
        settled = await self._settle(panel, Reading(began, [report]))
        return settled and report.problem is None and not report.is_torn and _is_whole(report)

    async def absorb(self, panel: PanelClient, began: datetime, page: list[NodeReport]) -> set[int]:
        """Apply a page, and return the ids of its nodes that need no second read."""
        steady = [report for report in map(self._compared_with_last, page) if not report.is_torn]
        reports = [await _with_transfers(panel, report) for report in steady]
        await self._settle(panel, Reading(began, reports))
        return {report.id for report in reports if _is_whole(report)}

    async def _fetch(self, panel: PanelClient, node_id: int) -> NodeReport | None:
        report = await panel.node(node_id)
        return report and self._compared_with_last(report)

    def _compared_with_last(self, report: NodeReport) -> NodeReport:
        """Mark a discrepancy that the last reply had too. More reads will not cure that one."""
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
        await self._apply(reading.with_look_ups(looked_up))
        return len(looked_up) == len(doubtful)

    async def _apply(self, reading: Reading) -> None:
        change = await self._mirror.apply_reading(reading)
        for edit in change.nodes:
            problem = edit.after and edit.after.problem
            if edit.after and problem and problem != (edit.before and edit.before.problem):
                log.warning("Nothing is sold on a node.", node_id=edit.after.id, problem=problem)

    async def _look_up(self, panel: PanelClient, ids: set[int]) -> dict[int, FoundServer | None]:
        found: dict[int, FoundServer | None] = {}
        try:
            pages = await self._mirror.server_count() // panel.traits.page_size(SERVER_PAGE)
            if len(ids) > FEW_LOOK_UPS + pages:
                everything = await panel.servers()  # fewer requests than one for each
                return {server_id: everything.get(server_id) for server_id in ids}
            for server_id in sorted(ids):
                found[server_id] = await panel.server(server_id)
        except Denied:
            raise
        except PanelError as error:
            log.warning(str(error))
        return found


async def _with_transfers(panel: PanelClient, report: NodeReport) -> NodeReport:
    """Ask who has the ports that are assigned to none of the node's servers, if there are any."""
    if not (contents := report.contents) or not contents.unexplained:
        return report
    try:
        found = await panel.port_owners(report.id, contents)
    except Denied:
        raise
    except PanelError as error:
        log.warning(str(error), node_id=report.id)
        return replace(report, contents=replace(contents, transfers=None))
    listed = {server.id for server in contents.servers}
    transfers: dict[int, Transfer] = {}
    for allocation_id, server, is_staying in found:
        # One that has arrived since the node's reply still counts as on its way.
        if server.id not in listed and (server.node == report.id or not is_staying):
            transfers.setdefault(server.id, Transfer(server, []))
            transfers[server.id].allocation_ids.append(allocation_id)
    owners = {**contents.owners, **{each.allocation_id: each.server.id for each in found}}
    return replace(
        report, contents=replace(contents, owners=owners, transfers=(*transfers.values(),))
    )


def _is_whole(report: NodeReport) -> bool:
    return report.contents is None or report.contents.transfers is not None
