"""Choosing among the nodes that passed the filter, and saying why when none did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.errors import NoCapacity
from app.placement.fleet import NO_SIZE, Figures
from app.placement.node import Node
from app.placement.ports import Allocation
from app.placement.sizes import RESOURCES, UNITS, Limits, Size
from app.placement.survey import Survey

RESOURCE_WEIGHTS = np.array([0.50, 0.15, 0.35])  # memory, cpu, disk
STORED_CANDIDATES = 3


@dataclass(frozen=True, slots=True)
class Placement:
    node_id: int
    allocations: tuple[Allocation, ...]
    decision: dict[str, Any]  # why this node: bounded, whatever the size of the fleet


def headroom(survey: Survey) -> NDArray[np.float64]:
    """The weighted share of each node that would still be free."""
    scale = survey.fleet.scale
    share = np.divide(
        survey.fleet.room - survey.charge, scale, out=(scale == NO_SIZE) * 1.0, where=scale > 0
    )
    return np.asarray(RESOURCE_WEIGHTS @ share)


def ranking(survey: Survey) -> tuple[Figures, NDArray[np.float64]]:
    """The eligible columns, best first, and every column's score."""
    # Rounded, so that float noise cannot decide what the tie-breaks should.
    scores = headroom(survey).round(9)
    columns = np.flatnonzero(survey.eligible)
    # The sort is stable and columns are in id order, so the lowest id wins a full tie.
    order = np.lexsort((survey.fleet.committed_memory[columns], -scores[columns]))
    return columns[order], scores


def place(
    survey: Survey, *, prefer: int | None = None, keep: Sequence[Allocation] = ()
) -> Placement:
    """Pick a node and its ports: node `prefer` and ports `keep` if they will do, else the best."""
    if not survey.fits:
        raise no_capacity(survey)
    columns, scores = ranking(survey)
    nodes = survey.fleet.nodes
    preferred = survey.fleet.column_of(prefer)
    if preferred is not None and survey.eligible[preferred]:
        node: Node = nodes[preferred]
    else:
        node, keep = nodes[columns[0]], ()
    allocations = node.ports.pick(survey.want.ports, keep)
    assert allocations is not None, "the filter passes only nodes that have the ports"
    decision = {
        "node_id": node.id,
        "candidates": [
            {"node_id": nodes[column].id, "score": float(scores[column])}
            for column in columns[:STORED_CANDIDATES]
        ],
        "eligible": len(columns),
        "unsellable": int(np.count_nonzero(~survey.fleet.sellable)),
        "turned_away": survey.reason_counts(),
    }
    return Placement(node.id, allocations, decision)


def no_capacity(survey: Survey) -> NoCapacity:
    limited_by = list(survey.reason_counts())
    if not limited_by:
        return NoCapacity("No node in this location is open for this sale.", limited_by=[])
    return refusal(limited_by, survey.want.size, survey.largest())


def refusal(limited_by: list[str], asked: Size, largest: Limits) -> NoCapacity:
    """Give the unit and the largest amount that fits, since a slip of units is a common cause."""
    clauses = [
        f"{resource} {amount or 'unlimited'} was asked for, and the most that fits "
        f"with the other amounts is {'unlimited' if most is None else most} {UNITS[resource]}"
        for resource, amount, most in zip(RESOURCES, asked, largest, strict=True)
        if resource in limited_by
    ]
    if "ports" in limited_by:
        clauses.append("the ports asked for are not free")
    return NoCapacity(f"There is no room: {'; '.join(clauses)}.", limited_by=limited_by)
