"""The reads that Roost makes of Pterodactyl and Pelican."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from app.panel import node_tags, parsing
from app.panel.errors import (
    Denied,
    NoSuchRecord,
    NotFound,
    NoViableNode,
    Overloaded,
    PageTooLarge,
)
from app.panel.node_tags import NodeTags
from app.panel.parsing import Garbled, Page
from app.panel.records import (
    Census,
    Contents,
    FoundServer,
    NodeReport,
    PanelKind,
    PanelLocation,
    PortOwner,
)
from app.panel.transport import Effort, Transport

Query = Mapping[str, str | int]

LIST_PAGE = 250
SERVER_PAGE = 500
PORT_PAGE = 5_000
SMALL_PAGE = 100  # the most that Pterodactyl 2 allows
MOST_PAGES = 10_000
HUGE_NODE = 2_000  # ports. A smaller node that fails in one reply is tried so again next time.

LIGHT = Effort(seconds=10, deadline=15)
# The deadline is long enough to sit out the panel's one-minute window.
HEAVY = Effort(seconds=20, deadline=70, attempts=3, retry_timeout=False)
PROBE = replace(LIGHT, attempts=1)
ONCE = replace(HEAVY, retry_overload=False)  # If the panel buckles, ask for less, not again.

# Each server's own allocations cost no request, and leave only those of a transfer to look up.
_SERVERS = "servers,servers.allocations"
_CONTENTS = {"include": f"{_SERVERS},allocations"}
_PORTS = {"include": "allocations"}
_BY_ID = {"sort": "id"}
# Of a read that the panel will never serve, as when the key lacks a permission.
_REFUSALS = Denied, NotFound, PageTooLarge


@dataclass(slots=True)
class PanelTraits:
    """What the clients of one panel have learnt of how much it can serve at once."""

    is_pterodactyl_2: bool = False  # Its refusal of a large page is all that tells it from 1.
    huge_nodes: set[int] = field(default_factory=set)  # whose ports are read in pages
    port_page: int = PORT_PAGE

    def page_size(self, wanted: int) -> int:
        return min(wanted, SMALL_PAGE) if self.is_pterodactyl_2 else wanted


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
    def __init__(self, transport: Transport, traits: PanelTraits | None = None) -> None:
        self.traits = traits or PanelTraits()
        self._transport, self._get = transport, transport.get

    @property
    def requests(self) -> int:
        return self._transport.requests

    async def nodes(self) -> NodeList:
        """Every node with its sums, but without its servers and ports."""
        items, last = await self._every_page("/nodes", _BY_ID)
        parsed = await asyncio.to_thread(parsing.node_reports, items, with_contents=False)
        reports = {report.id: report for report in parsed}
        return NodeList([reports[key] for key in sorted(reports)], last.per_page, last.pages or 1)

    async def locations(self) -> list[PanelLocation]:
        items, _ = await self._every_page("/locations", _BY_ID)
        return parsing.locations(items)

    async def node_tags(self, nodes: NodeList) -> dict[int, NodeTags]:
        """Every listed node's tags, as far as the key may read them. Only Pterodactyl 2 has any."""
        if not self.traits.is_pterodactyl_2:
            return {report.id: NodeTags() for report in nodes.reports}
        tags = unreserved = None
        with suppress(*_REFUSALS):
            items, _ = await self._every_page("/tags", {**_BY_ID, "include": "nodes,eggs"})
            tags = list(map(node_tags.read_tag, items))
        if tags is None or any(tag.node_ids for tag in tags):
            with suppress(*_REFUSALS):
                unreserved = await self._deployable()
        return node_tags.by_node(nodes.reports, tags, unreserved)

    async def _deployable(self) -> set[int]:
        try:
            document = await self._get("/nodes/deployable", {"memory": 0, "disk": 0}, LIGHT)
        except NoViableNode:
            return set()
        return parsing.ids(document, "node")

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

    async def newest_servers(self, count: int) -> list[FoundServer]:
        """The last servers to be made, up to a small page, each with its allocations' ids."""
        query = {"sort": "-id", **_PORTS}
        page = await self._page("/servers", query, 1, min(count, SMALL_PAGE), PROBE)
        found = map(parsing.found_server, page.items)
        return [each for each in found if each.allocation_ids is not None]

    async def node_page(self, number: int, size: int) -> list[NodeReport]:
        """Some nodes with their contents."""
        query: Query = {**_BY_ID, "per_page": size, "page": number, **_CONTENTS}
        document = await self._get("/nodes", query, ONCE)
        items = parsing.page(document).items
        # Tens of thousands of ports take long enough to parse that sales must not wait behind them.
        return await asyncio.to_thread(parsing.node_reports, items, with_contents=True)

    async def node(self, node_id: int) -> NodeReport | None:
        """One node with its contents. None is proof that it is gone."""
        try:
            document = await self._node_document(node_id)
        except NoSuchRecord:
            return None
        [report] = await asyncio.to_thread(parsing.node_reports, [document], with_contents=True)
        if report.id != node_id:
            raise Garbled("another node than the one asked for")
        return report

    async def _node_document(self, node_id: int) -> Any:
        """Read a node in one reply, or its ports in pages if they are too many for that."""
        path, huge = f"/nodes/{node_id}", self.traits.huge_nodes
        if node_id not in huge:
            try:
                return await self._get(path, _CONTENTS, HEAVY)
            except Overloaded:
                if not await self._has_many_ports(node_id):
                    raise
        # Its servers come first, so that one made meanwhile has its ports shown as taken.
        node = await self._get(path, {"include": _SERVERS}, HEAVY)
        items = await self._allocations(node_id)
        (huge.add if len(items) >= HUGE_NODE else huge.discard)(node_id)
        return parsing.with_allocations(node, items)

    async def _has_many_ports(self, node_id: int) -> bool:
        with suppress(Overloaded, Garbled):
            first = await self._get(f"/nodes/{node_id}/allocations", {"per_page": 1}, PROBE)
            return parsing.page(first).total > SMALL_PAGE
        return False

    async def _allocations(self, node_id: int) -> list[Any]:
        path, size = f"/nodes/{node_id}/allocations", self.traits.port_page
        while True:
            try:
                items, last = await self._every_page(path, {}, size, ONCE)
                break
            except Overloaded:
                if (size := self.traits.page_size(size) // 2) < SMALL_PAGE // 2:
                    raise
        self.traits.port_page = size
        # This list cannot be sorted, so only its total shows that no row slipped between pages.
        if await asyncio.to_thread(parsing.count_distinct, items, "allocation") < last.total:
            raise Garbled("fewer allocations than the list's total")
        return items

    async def port_owners(self, node_id: int, contents: Contents) -> list[PortOwner]:
        """Find the servers that have a node's unexplained ports."""
        path, wanted = f"/nodes/{node_id}/allocations", {port.id for port in contents.unexplained}
        # Other panels answer 500 to `transfer`.
        include = "server,server.transfer" if self.traits.is_pterodactyl_2 else "server"
        filters: list[Query] = [{}]  # A small node's ports fit one page of any panel.
        if len(contents.allocations) > SMALL_PAGE:
            numbers = sorted({str(port.port) for port in contents.unexplained})
            starts = range(0, len(numbers), SMALL_PAGE)
            filters = [{"filter[port]": ",".join(numbers[at : at + SMALL_PAGE])} for at in starts]
        owners = []
        for chosen in filters:
            items, _ = await self._every_page(path, {"include": include, **chosen})
            owners += parsing.port_owners(items)
        return [owner for owner in owners if owner.allocation_id in wanted]

    async def server(self, server_id: int) -> FoundServer | None:
        """None is proof that it is gone."""
        try:
            document = await self._get(f"/servers/{server_id}", _PORTS, LIGHT)
        except NoSuchRecord:
            return None
        found = parsing.found_server(document)
        if found.server.id != server_id:
            raise Garbled("another server than the one asked for")
        return found

    async def servers(self) -> dict[int, FoundServer]:
        """Every server. Read from the last page back, a deletion repeats a row and skips none."""

        async def page(number: int) -> Page:
            return await self._page("/servers", {**_BY_ID, **_PORTS}, number, SERVER_PAGE, HEAVY)

        pages = [await page(1)]
        if pages[0].pages > 1:
            pages = [await page(number) for number in range(min(pages[0].pages, MOST_PAGES), 0, -1)]
        found = (parsing.found_server(item) for each in pages for item in each.items)
        servers = {each.server.id: each for each in found}
        if len(servers) < min(each.total for each in pages):
            raise Garbled("fewer servers than the list's total")
        return servers

    async def _page(self, path: str, query: Query, number: int, size: int, effort: Effort) -> Page:
        size = self.traits.page_size(size)
        try:
            document = await self._get(path, {**query, "per_page": size, "page": number}, effort)
        except PageTooLarge:
            if size <= SMALL_PAGE or number > 1:
                raise
            self.traits.is_pterodactyl_2 = True
            return await self._page(path, query, number, size, effort)
        return parsing.page(document)

    async def _every_page(
        self, path: str, query: Query, size: int = LIST_PAGE, effort: Effort = LIGHT
    ) -> tuple[list[Any], Page]:
        items: list[Any] = []
        # The panel's own links drop every parameter but `page`, so they are no use.
        for number in range(1, MOST_PAGES):
            page = await self._page(path, query, number, size, effort)
            if number == 1 and page.total and not page.items:
                raise Garbled(f"a list of {page.total} with nothing in it")
            items += page.items
            if number >= page.pages or not page.items:
                return items, page
        raise Garbled("a list without end")
