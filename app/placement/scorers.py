"""The built-in scorers. Each gives every node a value from 0 to 1; higher wins."""

from collections.abc import Callable

import numpy as np

from app.placement.filtering import FilterResult
from app.placement.fleet import Figures, Mask


def headroom(filtered: FilterResult, candidates: Mask) -> Figures:
    """The weighted share left free. It goes below 0 if an unchecked resource is past its size."""
    fleet, weights = filtered.fleet, filtered.fleet.strategy.resource_shares
    shares = (fleet.room - filtered.charge) * fleet.share_of_one + fleet.sizeless
    return np.asarray((weights * shares).sum(axis=0))  # With `@`, equal nodes can score unequally.


def pack(filtered: FilterResult, candidates: Mask) -> Figures:
    return np.minimum(1, 1 - headroom(filtered, candidates))


def load(filtered: FilterResult, candidates: Mask) -> Figures:
    return np.nan_to_num(np.maximum(0, 1 - filtered.fleet.mean_load / 100), nan=0.5)


def cost(filtered: FilterResult, candidates: Mask) -> Figures:
    costs = filtered.fleet.cost
    cheapest = costs.min(where=candidates & ~np.isnan(costs), initial=np.inf)
    ratio: Figures = np.divide(cheapest, costs, (costs == 0) * 1.0, where=costs > 0)
    return np.minimum(1, ratio)


def weight(filtered: FilterResult, candidates: Mask) -> Figures:
    return (filtered.fleet.weight + 100) / 200


def failures(filtered: FilterResult, candidates: Mask) -> Figures:
    return 1 / (1 + filtered.fleet.failures)


def egg_locality(filtered: FilterResult, candidates: Mask) -> Figures:
    return filtered.fleet.each(lambda node: filtered.request.egg in node.mirrored.eggs)


# Policies and stored decisions use these names.
BUILT_IN: dict[str, Callable[[FilterResult, Mask], Figures]] = {
    "headroom": headroom,
    "pack": pack,
    "load": load,
    "cost": cost,
    "weight": weight,
    "failures": failures,
    "egg_locality": egg_locality,
}
