"""Placing several servers in one location, all or none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from app.errors import NoCapacity
from app.placement.cart_search import CartSearch, Seat
from app.placement.choice import Placement, place
from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.request import PlacementRequest
from app.placement.rules import RuleContext


def place_cart(
    fleet: Fleet,
    wants: Sequence[PlacementRequest],
    rule_context: RuleContext | None = None,
    random: Random | None = None,
) -> list[Placement]:
    """Place the items as single holds would be; if that strands one, search for a way."""
    rule_context = rule_context or RuleContext()
    try:
        return _in_turn(fleet, wants, rule_context, dict.fromkeys(range(len(wants))), random)
    except NoCapacity as refusal:
        if (
            len(wants) == 1
            or (member_nodes := CartSearch(fleet, wants, rule_context).run()) is None
        ):
            raise
        placements = _in_turn(fleet, wants, rule_context, member_nodes, None)
        # The filter has the last word, and a plug-in may not give the same answer twice.
        if any(placements[item].node_id != node_id for item, (node_id, _) in member_nodes.items()):
            raise refusal from None
        return placements


def _in_turn(
    fleet: Fleet,
    wants: Sequence[PlacementRequest],
    rule_context: RuleContext,
    member_nodes: Mapping[int, Seat | None],
    random: Random | None,
) -> list[Placement]:
    """Place the items in the order of `member_nodes`, each on its node there if that fits."""
    placements: dict[int, Placement] = {}
    for item, seat in member_nodes.items():
        placed = {other: placement.node_id for other, placement in placements.items()}
        filtered = FilterResult(fleet, wants[item], rule_context.constraints(item, placed))
        placement = place(filtered, random, prefer=seat[0] if seat else None)
        if seat and seat[0] == placement.node_id:
            placement = replace(placement, allocations=seat[1])
        placements[item] = placement
        if len(placements) < len(wants) and (node := fleet.get(placement.node_id)):
            fleet = fleet.holding(node.id, node.usage(wants[item], placement.allocations))
    return [placements[item] for item in range(len(wants))]
