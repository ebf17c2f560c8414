"""The reads that Roost makes of Pterodactyl and Pelican."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from app.panel import parsing
from app.panel.errors import NoSuchRecord, NotFound
from app.panel.parsing import Garbled, Page
from app.panel.records import Census, NodeReport, PanelKind, PanelLocation, PanelServer
from app.panel.transport import Effort, Transport

LIST_PAGE = 250
SERVER_PAGE = 500
MOST_PAGES = 10_000

LIGHT = Effort(seconds=10, deadline=15)
# The deadline is long enough to sit out the panel's one-minute window.
HEAVY = Effort(seconds=20, deadline=70, attempts=3, retry_timeout=False)

_CONTENTS = {"include": ",".join(parsing.INCLUDES)}


@dataclass(frozen=True, slots=True)
class NodeList:
    reports: list[NodeReport]
    per_page: int
    pages: int

    @property
    def kind(self) -> PanelKind | None:
        """Told by the nodes' own fields, which a passing 404 on another route cannot fake."""
        kinds = {report.node.kind for report in self.reports if report.node}
        return PanelKind.PTERODACTYL if PanelKind.PTERODACTYL in kinds else next(iter(kinds), None)


class PanelClient:
    def __init__(self, transport: Transport) -> None:
        self._get = transport.get

    async def nodes(self) -> NodeList:
        """Every node with its sums, but without its servers and ports."""
        items, last = await self._every_page("/nodes")
        reports = {r.id: r for r in parsing.node_reports(items, with_contents=False)}
        return NodeList([reports[key] for key in sorted(reports)], last.per_page, last.pages or 1)

    async def locations(self) -> list[PanelLocation]:
        items, _ = await self._every_page("/locations")
        return parsing.locations(items)

    async def kind(self) -> PanelKind:
        """For a panel with no node to tell by: Pelican has no locations."""
        try:
            await self._get("/locations", {"per_page": 1}, LIGHT)
        except NotFound:
            return PanelKind.PELICAN
        return PanelKind.PTERODACTYL

    async def census(self) -> Census:
        page = parsing.page(await self._get("/servers", {"sort": "-id", "per_page": 1}, LIGHT))
        newest = None
        with suppress(Garbled, IndexError):  # a garbled server is its own node's problem
            newest = parsing.server(page.items[0])
        return Census(page.total, newest)

    async def node_page(self, number: int, size: int) -> list[NodeReport]:
        """Some nodes with their contents. If the panel buckles, ask for fewer, not again."""
        query: dict[str, str | int] = {"sort": "id", "per_page": size, "page": number, **_CONTENTS}
        document = await self._get("/nodes", query, replace(HEAVY, retry_overload=False))
        items = parsing.page(document).items
        # Tens of thousands of ports take long enough to parse that sales must not wait behind them.
        return await asyncio.to_thread(parsing.node_reports, items, with_contents=True)

    async def node(self, node_id: int) -> NodeReport | None:
        """One node with its contents. None is proof that it is gone."""
        try:
            document = await self._get(f"/nodes/{node_id}", _CONTENTS, HEAVY)
        except NoSuchRecord:
            return None
        [report] = parsing.node_reports([document], with_contents=True)
        if report.id != node_id:
            raise Garbled("another node than the one asked for")
        return report

    async def server(self, server_id: int) -> PanelServer | None:
        """None is proof that it is gone."""
        try:
            document = await self._get(f"/servers/{server_id}", {}, LIGHT)
        except NoSuchRecord:
            return None
        server = parsing.server(document)
        if server.id != server_id:
            raise Garbled("another server than the one asked for")
        return server

    async def servers(self) -> dict[int, PanelServer]:
        """Every server. Read from the last page back, a deletion repeats a row and skips none."""

        async def page(number: int) -> Page:
            query: dict[str, str | int] = {"sort": "id", "per_page": SERVER_PAGE, "page": number}
            return parsing.page(await self._get("/servers", query, HEAVY))

        pages = [await page(1)]
        if pages[0].pages > 1:
            pages = [await page(number) for number in range(min(pages[0].pages, MOST_PAGES), 0, -1)]
        found = (parsing.server(item) for each in pages for item in each.items)
        servers = {server.id: server for server in found}
        if len(servers) < min(each.total for each in pages):
            raise Garbled("fewer servers than the list's total")
        return servers

    async def _every_page(self, path: str) -> tuple[list[Any], Page]:
        items: list[Any] = []
        # The panel's own links drop every parameter but `page`, so they are no use.
        for number in range(1, MOST_PAGES):
            query: dict[str, str | int] = {"sort": "id", "per_page": LIST_PAGE, "page": number}
            page = parsing.page(await self._get(path, query, LIGHT))
            if number == 1 and page.total and not page.items:
                raise Garbled(f"a list of {page.total} with nothing in it")
            items += page.items
            if number >= page.pages or not page.items:
                return items, page
        raise Garbled("a list without end")
