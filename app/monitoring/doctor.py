"""Checking a set-up from end to end, and saying how to cure what is wrong with it."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import httpx
from sqlalchemy import select

from app.db.engine import Database
from app.db.tables import servers
from app.inventory.check_results import CheckedNode, Verdict, read_checked_nodes
from app.monitoring.alert_kinds import ALERT_KINDS
from app.monitoring.obstacles import data_warnings, obstacles, why_last_resort, why_not_selling
from app.monitoring.setup import gaps_in_nodes
from app.panel.client import LIGHT, PanelClient
from app.panel.errors import Denied, PanelError
from app.panel.records import PanelKind
from app.panel.transport import LOOP_CODE, LOOP_HEADER, Transport, Unmetered, open_http
from app.panel.wings import WingsClient
from app.placement.for_sale import for_sale
from app.placement.wording import count
from app.proxies import client_for
from app.reservations.location_view import LocationView
from app.settings import Settings

GATEWAY_ROUTES = (("POST", "/servers"), ("PATCH", "/servers/0/build"), ("GET", "/nodes/deployable"))


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    cure: str | None = None
    node_id: int | None = None


async def examine_panel(settings: Settings, public_url: str | None) -> AsyncIterator[Finding]:
    """Check that the panel answers, each permission of the key, the budget and the gateway."""
    url, _ = settings.panel()
    limits: list[str] = []

    async def note_limit(response: httpx.Response) -> None:
        limits.extend(response.headers.get_list("X-RateLimit-Limit"))

    async with open_http(settings) as http:
        http.event_hooks["response"].append(note_limit)
        transport = Transport(http, Unmetered())
        panel = PanelClient(transport)
        try:
            nodes = await panel.nodes()
        except PanelError as error:
            yield Finding("panel", "failed", str(error))
            return
        yield Finding("panel", "ok", f"It answers, and lists {count(len(nodes.reports), 'node')}.")
        yield Finding("permission", "ok", "The key may read Nodes.")
        paths = {"Servers": "/servers", "Locations": "/locations"}
        if nodes.reports:
            paths["Allocations"] = f"/nodes/{nodes.reports[0].id}/allocations"
        if panel.traits.is_pterodactyl_2:
            paths["Eggs"] = "/tags"  # Without it, Roost cannot tell which games a node accepts.
        for name, path in paths.items():
            try:
                if name != "Locations" or (nodes.kind or await panel.kind()) != PanelKind.PELICAN:
                    await transport.get(path, {"per_page": 1}, LIGHT)
                    yield Finding("permission", "ok", f"The key may read {name}.")
            except PanelError as error:
                cause = Denied.lacking(name) if isinstance(error, Denied) else error
                yield Finding("permission", "failed", str(cause))
    yield _budget(settings, limits, poll_cost=nodes.pages + 1)
    yield await _routing(settings, url, public_url)


def _budget(settings: Settings, limits: list[str], poll_cost: int) -> Finding:
    budget = settings.panel_budget
    if limits and limits[-1].isdecimal() and budget > int(limits[-1]):
        detail = f"ROOST_PANEL_BUDGET is {budget}, but the panel allows {limits[-1]} a minute."
        return Finding("budget", "warning", detail, "Lower it, or raise the panel's limit.")
    if poll_cost * 60 / settings.max_staleness >= budget * 3 / 4:
        detail = f"ROOST_PANEL_BUDGET of {budget} allows too few polls to keep sales open."
        return Finding("budget", "failed", detail, "Raise it, or ROOST_MAX_STALENESS.")
    allowed = f", and the panel allows {limits[-1]}" if limits else ""
    return Finding("budget", "ok", f"Roost makes up to {budget} requests a minute{allowed}.")


async def _routing(settings: Settings, panel_url: str, public_url: str | None) -> Finding:
    if settings.gateway == "off" and not public_url:
        return Finding("gateway", "ok", "It is off.")
    try:
        if await _reaching_roost(panel_url, GATEWAY_ROUTES[-1:], settings.headers_for_panel()):
            cure = "Set it to an address that reaches the panel without the gateway's routes."
            return Finding("gateway", "failed", "ROOST_PANEL_URL loops back to Roost.", cure)
        if not public_url:
            detail = "There is no loop, but the web server's routes were not checked."
            cure = "Add --public-url with the address that the billing system uses for the panel."
            return Finding("gateway", "warning", detail, cure)
        reaching = await _reaching_roost(public_url, [*GATEWAY_ROUTES, ("GET", "/servers")])
    except (httpx.HTTPError, httpx.InvalidURL):
        return Finding("gateway", "failed", "The panel's address does not answer.", "Check it.")
    if wrong := reaching.symmetric_difference(GATEWAY_ROUTES):
        routes = ", ".join(" ".join(route) for route in sorted(wrong))
        cure = "Use the nginx, Caddy or Apache snippet that Roost ships."
        return Finding("gateway", "failed", f"These go to the wrong place: {routes}.", cure)
    if settings.gateway == "off":
        detail = "Orders reach Roost, but its gateway is off, so they all fail."
        return Finding("gateway", "failed", detail, "Set ROOST_GATEWAY to observe or enforce.")
    return Finding(
        "gateway", "ok", f"Just its three routes reach Roost, set to {settings.gateway}."
    )


async def _reaching_roost(
    url: str, routes: Sequence[tuple[str, str]], headers: dict[str, str] | None = None
) -> set[tuple[str, str]]:
    """Return the routes that Roost answers. No key is sent, so the panel does nothing for them."""
    root = url.rstrip("/").removesuffix("/api/application") + "/api/application"
    headers = {**(headers or {}), LOOP_HEADER: "1", "Accept": "application/json"}
    async with client_for(root, headers=headers) as http:
        return {
            (method, path)
            for method, path in routes
            if LOOP_CODE in (await http.request(method, root + path)).text
        }


def examine_fleet(views: Sequence[LocationView]) -> Iterator[Finding]:
    """Name each location that is sold out, and whatever keeps a node from selling."""
    stocks = [(view, for_sale(view.fleet)) for view in views]
    nodes = sum(len(stock.nodes) for _, stock in stocks)
    selling = sum(len(stock.selling) for _, stock in stocks)
    cure = None if nodes else "Add a node in the panel."
    detail = f"{selling} of {nodes} nodes can take a server."
    yield Finding("fleet", "ok" if selling else "warning", detail, cure)
    for view, stock in stocks:
        if stock.is_sold_out:
            detail = f"Nothing can be sold in {view.location.name}: {why_not_selling(stock)}."
            yield Finding("fleet", "warning", detail)
        for offer in stock.nodes.values():
            node = offer.node
            name = f"{node.mirrored.name} (node {node.id}, {view.location.name})"
            for each in (
                *obstacles(offer),
                *why_last_resort(node, view.fleet),
                *data_warnings(node),
            ):
                yield Finding("node", "warning", f"{name}: {each.detail}", each.cure, node.id)
    for gap in gaps_in_nodes(views):
        if gap.topic != "ports":  # Each of those nodes has been named.
            yield Finding("fleet", "warning", gap.detail, gap.cure)


async def examine_nodes(database: Database, settings: Settings) -> list[Finding]:
    """List the transfers, and the nodes whose Wings cannot be checked."""
    moving = select(servers.c.id, servers.c.moving_to).where(servers.c.moving_to.is_not(None))
    async with database.autocommit() as connection:
        nodes = {node.id: node for node in await read_checked_nodes(connection)}
        transfers = (await connection.execute(moving.order_by(servers.c.id))).all()
    found = []
    for server_id, node_id in transfers:
        if node_id in nodes:
            detail = f"Server {server_id} also counts on {nodes[node_id].name}, where it has ports."
            cure = "If it is not being transferred there, free them in the panel."
            found.append(Finding("transfer", "ok", detail, cure, node_id))
    if interval := settings.node_check_interval:
        found += [finding async for finding in _examine_wings(nodes.values(), interval)]
    return found


async def _examine_wings(nodes: Collection[CheckedNode], interval: float) -> AsyncIterator[Finding]:
    if not nodes:
        return
    # These are tried now, since no server may have run yet to check them.
    unproven = [node for node in nodes if node.verdict in (None, Verdict.SILENT)]
    urls = {node.id: node.wings_url for node in unproven if node.wings_url}
    problems = await WingsClient().check_all(urls, interval)
    for node in unproven:
        if problem := problems.get(node.id, "the panel gives no address for it"):
            detail = f"{node.name} cannot be checked: {problem}. It is sold all the same."
            cure = f"Let Roost reach {node.wings_url or 'its Wings'}, so that it notices an outage."
            yield Finding("wings", "warning", detail, cure, node.id)
    verdicts = [node.verdict for node in nodes]
    if Verdict.SUSPECT in verdicts:
        cure = ALERT_KINDS["node_checks_failing"].advice
        yield Finding("wings", "warning", "No node answers any more.", cure)
    if answering := verdicts.count(Verdict.UP) + list(problems.values()).count(None):
        yield Finding("wings", "ok", f"It answers on {answering} of {count(len(nodes), 'node')}.")
