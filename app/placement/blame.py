"""Finding what lost a sale, among all that turned nodes away from it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from app.placement.filtering import FilterResult
from app.placement.fleet import Mask

# What makes a node the wrong kind for an order, rather than too full for it.
_UNSUITABLE = ("labels", "rules")


def causes_of_refusal(results: Sequence[FilterResult]) -> list[str]:
    """Return what would have saved the sale; nothing if the nodes that suit it are all closed.

    That is whatever stopped the nodes that came nearest, which are those stopped by the fewest
    things. If an order is too big for every node and one also lacks ports, more ports would not
    have helped. Labels and rules are blamed only if they leave the order no node at all.
    """
    if nearest := list(filter(None, map(_nearest_miss, results))):
        fewest = min(stops for stops, _ in nearest)
        return list({name: None for stops, names in nearest if stops == fewest for name in names})
    if any(_suitable(filtered).any() for filtered in results):
        return []
    in_the_way = {reason for filtered in results for reason in filtered.reason_counts()}
    return [reason for reason in _UNSUITABLE if reason in in_the_way]


def _suitable(filtered: FilterResult) -> Mask:
    suitable = np.ones(len(filtered.fleet), dtype=bool)
    for reason in filtered.turned_away.keys() & _UNSUITABLE:
        suitable &= ~filtered.turned_away[reason]
    return suitable


def _nearest_miss(filtered: FilterResult) -> tuple[int, list[str]] | None:
    """Return how few things stopped an open node that suits the order, and which they were."""
    candidates = filtered.considered & _suitable(filtered)
    if not candidates.any():
        return None
    stopped = np.array(list(filtered.turned_away.values()))[:, candidates]
    stops = stopped.sum(axis=0)
    blamed = map(np.any, stopped[:, stops == stops.min()])
    return int(stops.min()), list(compress(filtered.turned_away, blamed))
