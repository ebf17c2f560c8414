"""Placing several servers in one location, all or none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from app.errors import NoCapacity
from app.placement.cart_search import Assignment, CartSearch
from app.placement.choice import Placement, place
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.request import PlacementRequest
from app.placement.rules import RuleContext


def place_cart(
    fleet: Fleet,
    requests: Sequence[PlacementRequest],
    rule_context: RuleContext | None = None,
    random: Random | None = None,
) -> list[Placement]:
    """Place the items as single holds would be; if that strands one, search for a way."""
    rule_context = rule_context or RuleContext()
    try:
        return _in_turn(fleet, requests, rule_context, dict.fromkeys(range(len(requests))), random)
    except NoCapacity as refusal:
        if (
            len(requests) == 1
            or (assignments := CartSearch(fleet, requests, rule_context).run()) is None
        ):
            raise
        placements = _in_turn(fleet, requests, rule_context, assignments, None)
        # The filter has the last word, and a plug-in may not give the same answer twice.
        if any(placements[item].node_id != node_id for item, (node_id, _) in assignments.items()):
            raise refusal from None
        return placements


def _in_turn(
    fleet: Fleet,
    requests: Sequence[PlacementRequest],
    rule_context: RuleContext,
    assignments: Mapping[int, Assignment | None],
    random: Random | None,
) -> list[Placement]:
    """Place the items in the order of `assignments`, each on its node there if that fits."""
    placements: dict[int, Placement] = {}
    for item, assignment in assignments.items():
        placed = {other: placement.node_id for other, placement in placements.items()}
        filtered = FilterResult(fleet, requests[item], rule_context.constraints(item, placed))
        placement = place(filtered, random, prefer=assignment[0] if assignment else None)
        if assignment and assignment[0] == placement.node_id:
            placement = replace(placement, allocations=assignment[1])
        placements[item] = placement
        if len(placements) < len(requests) and (node := fleet.get(placement.node_id)):
            fleet = fleet.holding(node.id, node.usage(requests[item], placement.allocations))
    return [placements[item] for item in range(len(requests))]
