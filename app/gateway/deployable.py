"""The panel's list of nodes with room, less those that Roost would refuse, best first."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from app.gateway.messages import Call, Reply
from app.inventory.freshness import Freshness
from app.placement.choice import no_capacity
from app.placement.filtering import FilterResult
from app.placement.node import Node
from app.placement.ports import Allocation
from app.placement.ranking import Ranking
from app.placement.request import PlacementRequest, label_set
from app.placement.sizes import RESOURCES, Size
from app.reservations.location_view import LocationView
from app.values import MAX_AMOUNT, whole_number


@dataclass(frozen=True, slots=True)
class Offer:
    """What the panel answered, for a size."""

    size: Size
    reply: Reply
    document: dict[str, Any]
    entries: dict[int, Any]  # by node id

    @property
    def is_pelicans(self) -> bool:
        return not any("location_id" in entry["attributes"] for entry in self.entries.values())

    def narrowed(self, views: Sequence[LocationView], freshness: Freshness) -> Reply:
        """Raises the refusal if the panel offered nodes, and Roost would take none of them."""
        results = [self._filter(view) for view in views]
        fitting = {} if freshness.stale else _best_first(results)
        # The call names no order and no egg, so these are left for the create to decide.
        doubtful: dict[int, Node] = {}
        for view in views:
            for_an_egg = {} if freshness.stale else self._for_an_egg(view)
            doubtful |= {key: node for key, node in for_an_egg.items() if key not in fitting}
            doubtful |= self._hidden_by_a_like_hold(view, fitting)
        nodes = [
            *(node for key, node in fitting.items() if key not in doubtful),
            *doubtful.values(),
        ]
        if self.entries and not nodes:
            freshness.require_fresh()
            raise no_capacity(*results)
        return self.listing([_with_free_ports(self.entries[node.id], node) for node in nodes])

    def listing(self, entries: list[Any]) -> Reply:
        document = {**self.document, "data": entries}
        with suppress(LookupError, TypeError):
            document["meta"]["pagination"]["count"] = len(entries)
        return replace(self.reply, body=json.dumps(document).encode())

    def _filter(self, view: LocationView, labels: frozenset[str] = frozenset()) -> FilterResult:
        # Not being told the CPU is not the same as unlimited.
        request = PlacementRequest(self.size, labels=labels)
        return FilterResult(view.fleet, request, only=self.entries, check_cpu=bool(self.size.cpu))

    def _hidden_by_a_like_hold(
        self, view: LocationView, fitting: dict[int, Node]
    ) -> dict[int, Node]:
        """A buyer's own hold may hide the last slot, or the last ports. They are shown as free."""
        nodes: dict[int, Node] = {}
        for hold in view.holds.values():
            node = nodes.get(hold.node_id) or view.node(hold.node_id)
            if (
                node
                and node.id in self.entries
                and hold.is_waiting_for(self.size)
                and not view.has_call(hold)
            ):
                listed = fitting.get(node.id)
                if listed is None or listed.ports.free_count < len(hold.allocations):
                    nodes[node.id] = node.releasing(view.usage_of(hold))
        return nodes

    def _for_an_egg(self, view: LocationView) -> dict[int, Node]:
        """Nodes that are only for labels which some egg's policy would bring."""
        if not view.fleet.has_exclusive_nodes:
            return {}
        results = [
            self._filter(view, labels)
            for labels in {label_set(egg.labels) for egg in view.policy.eggs.values()}
        ]
        return _best_first(results)


def read_offer(call: Call, reply: Reply) -> Offer | None:
    """None unless the panel answered with a list of nodes, which proves the caller's key."""
    document: Any = reply.document if reply.status == 200 else None
    try:
        entries = {whole_number(entry["attributes"]["id"]): entry for entry in document["data"]}
    except (LookupError, TypeError, ValueError):
        return None
    return Offer(size_asked(call), reply, document, entries)


def size_asked(call: Call) -> Size:
    """The panel takes these from the query or from a body, and has accepted them."""
    given: dict[str, Any] = dict(parse_qsl(call.query.decode("latin-1")))
    with suppress(ValueError, TypeError, RecursionError):
        given |= json.loads(call.body)
    amounts = {}
    for name in RESOURCES:
        with suppress(ValueError):
            amounts[name] = min(max(0, whole_number(given.get(name))), MAX_AMOUNT)
    return Size(**amounts)


def _best_first(results: Sequence[FilterResult]) -> dict[int, Node]:
    ranked = [
        (ranking.merit(column), filtered.fleet.nodes[column])
        for filtered in results
        for ranking in [Ranking(filtered)]
        for column in np.flatnonzero(filtered.eligible).tolist()
    ]
    return {node.id: node for _, node in sorted(ranked, key=lambda entry: entry[0], reverse=True)}


def _with_free_ports(entry: Any, node: Node) -> Any:
    """Show as assigned every port that a create naming it would be refused."""
    with suppress(LookupError, TypeError):  # They are there only if the caller asked for them.
        for item in entry["attributes"]["relationships"]["allocations"]["data"]:
            port = item["attributes"]
            if not node.ports.offers([Allocation(port["id"], port["ip"], port["port"])]):
                port["assigned"] = True
    return entry
