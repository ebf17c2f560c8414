"""The panel's answer to `GET /nodes/deployable`, and the same answer with other nodes in it."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from app.gateway.form import Form
from app.gateway.messages import Call, Reply
from app.gateway.parsing import as_id
from app.gateway.refusals import NO_NODE
from app.gateway.upstream import Upstream
from app.panel import parsing
from app.panel.records import PanelNode
from app.placement.node import Node
from app.placement.ports import HIGHEST_PORT, Allocation
from app.placement.sizes import Size
from app.values import whole_number

NODES_A_PAGE = 100  # Pterodactyl 2 gives no more.
USUAL_PAGE = 50

Entries = dict[int, Any]  # the panel's own JSON for each node, by id


@dataclass(slots=True)
class NodeList:
    form: Form
    reply: Reply
    entries: Entries

    @classmethod
    def read(cls, call: Call, reply: Reply) -> "NodeList | None":
        """None unless the panel took the key and the question. Its empty list may be a 400."""
        entries = {} if reply.error_code == NO_NODE else _entries(reply)
        return None if entries is None else cls(Form(call), reply, entries)

    async def add(self, nodes: Sequence[Node], size: Size, upstream: Upstream) -> Reply | None:
        """Fetch those that the panel left out, as it does when only the policy overallocates them.

        Returns the panel's answer if that failed.
        """
        missing = {node.id: node for node in nodes if node.id not in self.entries}
        include = self.form.members("include") or [self.form.get("include") or ""]
        query = {"sort": "id", "per_page": NODES_A_PAGE, "include": ",".join(map(str, include))}
        page, last_id = 1, 0
        while last_id < max(missing, default=0):
            call = self.form.call.reading("/nodes", urlencode(query | {"page": page}).encode())
            if (found := _entries(reply := await upstream.send(call))) is None:
                return reply.as_failure()
            for node_id in found.keys() & missing.keys():
                if _is_still_open(found[node_id], missing[node_id], size):
                    self.entries[node_id] = _with_sums(found[node_id])
            if len(found) < NODES_A_PAGE or max(found) <= last_id:
                break
            page, last_id = page + 1, max(found)
        return None

    def has_new_ports(self, node: Node) -> bool:
        """Whether the panel shows a free port on this node that the mirror lacks."""
        known = {address.ip: address.allocation_ids for address in node.ports.addresses}
        return any(
            not shown["assigned"] and known.get(port.ip, {}).get(port.port) != port.id
            for port, shown in _ports(self.entries.get(node.id))
        )

    def showing(self, nodes: Sequence[Node], *, pelican: bool) -> Reply:
        """The panel's answer, had it found these nodes. Pelican never divides it into pages."""
        is_listing = self.reply.status == 200
        document = dict(self.reply.document) if is_listing else {"object": "list"}
        if not pelican and (page := as_id(self.form.get("page"))):
            per_page, total = as_id(self.form.get("per_page")) or USUAL_PAGE, len(nodes)
            nodes = nodes[(page - 1) * per_page : page * per_page]
            if not nodes and not is_listing:
                return self.reply
            counts = {"total": total, "count": len(nodes), "per_page": per_page}
            pages = {"current_page": page, "total_pages": math.ceil(total / per_page), "links": {}}
            document["meta"] = {"pagination": counts | pages}
        document["data"] = [_with_free_ports(self.entries[node.id], node) for node in nodes]
        return replace(self.reply, status=200, body=json.dumps(document).encode())


def _entries(reply: Reply) -> Entries | None:
    with suppress(LookupError, TypeError, ValueError):
        if reply.is_a_list:
            return {whole_number(each["attributes"]["id"]): each for each in reply.document["data"]}
    return None


def _is_still_open(entry: Any, node: Node, size: Size) -> bool:
    """The panel may have left it out for a change that the mirror has not yet seen."""
    try:
        latest = parsing.record(PanelNode, entry, "node")
    except parsing.Garbled:
        return False
    needs = zip(latest.sums.size.plus(size), node.limit, strict=True)
    has_room = all(limit is None or need <= limit for need, limit in needs)
    return has_room and (latest.public or node.policy.sell_private)


def _with_sums(entry: Any) -> Any:
    """Add the fields that a node has only in this list."""
    node = entry["attributes"]
    for name, amount in node["allocated_resources"].items():
        if "location_id" in node:
            node[f"sum_{name}"] = str(amount)
        else:
            node[f"servers_sum_{name}"] = amount
    return entry


def _with_free_ports(entry: Any, node: Node) -> Any:
    """Show as assigned every port that is not for sale."""
    for allocation, shown in _ports(entry):
        if not node.ports.offers([allocation]) or node.ports.is_barred(allocation):
            shown["assigned"] = True
    return entry


def _ports(entry: Any) -> Iterator[tuple[Allocation, dict[str, Any]]]:
    with suppress(LookupError, TypeError):  # They are there only if the caller asked for them.
        for item in entry["attributes"]["relationships"]["allocations"]["data"]:
            shown = item["attributes"]
            if shown["port"] <= HIGHEST_PORT:
                yield Allocation(shown["id"], shown["ip"], shown["port"]), shown
            else:  # The panel can store such a port, but no server could use it.
                shown["assigned"] = True
