"""Choosing a node and its ports for one request, or wording the refusal."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from app.errors import NoCapacity
from app.placement.blame import causes_of_refusal
from app.placement.filtering import FilterResult
from app.placement.ports import Allocation
from app.placement.ranking import Ranking
from app.placement.sizes import RESOURCES, UNITS, Limits, Size, largest_limits

STORED_CANDIDATES = 3

_OBSTACLES = {
    "max_servers": "a node has as many servers as it may",
    "ports": "the ports asked for are not free",
    "labels": "a node's labels do not suit the request",
    "rules": "a strict rule is in the way",
}


@dataclass(frozen=True, slots=True)
class Placement:
    node_id: int
    allocations: tuple[Allocation, ...]
    decision: dict[str, Any]  # why this node: bounded, whatever the size of the fleet
    merit: tuple[float, ...]


def place(
    filtered: FilterResult,
    random: Random | None = None,
    *,
    prefer: int | None = None,
    keep: Sequence[Allocation] = (),
) -> Placement:
    """Pick a node and its ports: node `prefer` and ports `keep` if they will do, else the best."""
    if not filtered.fits:
        raise no_capacity(filtered)
    fleet, ranking = filtered.fleet, Ranking(filtered)
    order = ranking.best_first(most=max(fleet.strategy.policy.top, STORED_CANDIDATES))
    column = fleet.column_of(prefer)
    if column is None or not filtered.eligible[column]:
        column, keep = ranking.pick(order, random), ()
    node = fleet.nodes[column]
    allocations = node.ports.pick(filtered.request.ports, keep)
    assert allocations is not None, "the filter passes only nodes that have the ports"

    best = order[:STORED_CANDIDATES].tolist()
    scored = {
        shown: {
            "node_id": fleet.nodes[shown].id,
            "score": ranking.scores.item(shown),
            "scorers": {name: round(each.item(shown), 9) for name, each in ranking.values.items()},
        }
        for shown in {column, *best}
    }
    decision = {
        **scored[column],
        "pick": "given" if node.id == prefer else fleet.strategy.policy.pick,
        "candidates": [scored[candidate] for candidate in best],
        "eligible": filtered.eligible_count,
        "unsellable": len(fleet) - int(np.count_nonzero(fleet.sellable)),
        "turned_away": filtered.reason_counts(),
        "set_aside": {step: int(mask.sum()) for step, mask in ranking.set_aside.items()},
        "failed_plugins": sorted({name for name, _ in ranking.scorer_failures}),
    }
    return Placement(node.id, allocations, decision, ranking.merit(column))


def no_capacity(*results: FilterResult) -> NoCapacity:
    """One refusal, for one request in any number of locations."""
    limited_by = list({reason: None for filtered in results for reason in filtered.reason_counts()})
    asked, causes = results[0].request.size, causes_of_refusal(results)
    largest = largest_limits(each.largest() for each in results)
    if causes:
        refused = refusal(causes, asked, largest)
    else:
        refused = NoCapacity("No node that could take it is open for sales.", **largest.as_maxima())
    refused.members["limited_by"] = limited_by
    refused.causes, refused.memory = causes, asked.memory
    refused.request = results[0].request
    return refused


def refusal(limited_by: list[str], asked: Size, largest: Limits) -> NoCapacity:
    """Give the unit and the largest amount that fits, since a slip of units is a common cause."""
    shortages = {
        resource: f"{_exactly(amount, resource)} was asked for, and the most that fits "
        f"with the rest of the request is {'unlimited' if most is None else most} {UNITS[resource]}"
        for resource, amount, most in zip(RESOURCES, asked, largest, strict=True)
    }
    clauses = (
        (shortages | _OBSTACLES).get(reason, f"the filter {reason} turned a node away")
        for reason in limited_by
    )
    detail = f"There is no room: {'; '.join(clauses)}."
    return NoCapacity(detail, limited_by=limited_by, **largest.as_maxima())


def _exactly(amount: int, resource: str) -> str:
    return f"{amount} {UNITS[resource]} of {resource}" if amount else f"unlimited {resource}"
