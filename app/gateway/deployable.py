"""Which nodes `GET /nodes/deployable` lists: those that Roost would sell, best first."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from app.gateway.form import Form
from app.gateway.parsing import as_amount, places
from app.inventory.freshness import Freshness
from app.placement.choice import no_capacity
from app.placement.filtering import FilterResult
from app.placement.node import Node
from app.placement.port_options import MOST_PORTS
from app.placement.ranking import Ranking
from app.placement.request import PlacementRequest, label_set
from app.placement.sizes import RESOURCES, Size
from app.reservations.location_view import LocationView


@dataclass(frozen=True, slots=True)
class NodeSearch:
    """What a caller asks for. It names no order and no egg, and rarely the CPU."""

    size: Size
    location_ids: Collection[str]  # Pterodactyl's; none means all
    tags: Collection[str]  # Pelican's; a node needs any one

    @classmethod
    def read(cls, form: Form, *, pelican: bool) -> "NodeSearch":
        size = Size(*(as_amount(form.get(name)) or 0 for name in RESOURCES))
        if pelican:
            return cls(size, (), frozenset(places(form, "tags")))
        return cls(size, frozenset(places(form, "location_ids")), ())

    def candidates(self, views: Sequence[LocationView]) -> dict[int, Node]:
        """The nodes in the places that were asked for, whether or not they have room."""
        return {
            node.id: node
            for view in views
            if not self.location_ids or view.location.id in self.location_ids
            for node in view.fleet
            if not self.tags or any(tag in self.tags for tag in node.mirrored.tags)
        }

    def lacking_only_ports(self, nodes: Collection[Node]) -> list[int]:
        """The ids of those that have room, if none of them has a free port."""
        roomy = [node for node in nodes if node.sellable and not node.short_of(self.size)]
        return [] if any(node.ports.free_count for node in roomy) else [node.id for node in roomy]

    def best_first(
        self, views: Sequence[LocationView], freshness: Freshness, among: Collection[int]
    ) -> list[Node]:
        """Those of these nodes that could take the order. With none, it raises the refusal.

        Nodes that only some orders could use come last, and are left for the create to decide.
        """
        results = [self._filter(view, among) for view in views]
        fitting = {} if freshness.stale else _ranked(results)
        doubtful: dict[int, Node] = {}
        for view in views:
            for_an_egg = {} if freshness.stale else self._for_an_egg(view, among)
            doubtful |= {key: node for key, node in for_an_egg.items() if key not in fitting}
            doubtful |= self._hidden_by_a_like_hold(view, among, fitting)
        if not fitting and not doubtful:
            freshness.require_fresh()
            raise no_capacity(*results)
        return [*(node for key, node in fitting.items() if key not in doubtful), *doubtful.values()]

    def _filter(
        self, view: LocationView, among: Collection[int], labels: frozenset[str] = frozenset()
    ) -> FilterResult:
        # Not being told the CPU is not the same as unlimited.
        request = PlacementRequest(self.size, labels=labels)
        return FilterResult(view.fleet, request, only=among, check_cpu=bool(self.size.cpu))

    def _hidden_by_a_like_hold(
        self, view: LocationView, among: Collection[int], fitting: dict[int, Node]
    ) -> dict[int, Node]:
        """A buyer's own hold may hide the last slot, or the last ports. They are shown as free."""
        nodes: dict[int, Node] = {}
        for node in (node for node in view.fleet if node.id in among):
            free_ports = node.ports.free_count if node.id in fitting else -1
            if free_ports >= MOST_PORTS:  # No hold can have more.
                continue
            for hold in view.holds_on(node.id):
                is_alike = hold.is_waiting_for(self.size) and not view.has_call(hold)
                if is_alike and free_ports < len(hold.allocations):
                    nodes[node.id] = nodes.get(node.id, node).releasing(view.usage_of(hold))
        return nodes

    def _for_an_egg(self, view: LocationView, among: Collection[int]) -> dict[int, Node]:
        """Nodes that are only for labels which some egg's policy would bring."""
        if not view.fleet.has_exclusive_nodes:
            return {}
        label_sets = {label_set(egg.labels) for egg in view.policy.eggs.values()}
        return _ranked([self._filter(view, among, labels) for labels in label_sets])


def _ranked(results: Sequence[FilterResult]) -> dict[int, Node]:
    ranked = [
        (ranking.merit(column), filtered.fleet.nodes[column])
        for filtered in results
        for ranking in [Ranking(filtered)]
        for column in np.flatnonzero(filtered.eligible).tolist()
    ]
    return {node.id: node for _, node in sorted(ranked, key=lambda entry: entry[0], reverse=True)}
