"""One location's way of choosing: its placement policy, with the plug-ins that it names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app import plugins
from app.placement.node import Node
from app.placement.policy import PlacementPolicy
from app.placement.request import PlacementRequest
from app.placement.sizes import RESOURCES


@dataclass(frozen=True, slots=True)
class Failure:
    """What a plug-in that broke gave instead of an answer."""

    reason: str


Verdict = plugins.Exclude | plugins.Demote | Failure | None


@dataclass(frozen=True)
class Strategy:
    """A plug-in that could not be loaded is a `Failure`, and fails in that way for every node."""

    policy: PlacementPolicy = field(default_factory=PlacementPolicy)
    filters: Mapping[str, plugins.Filter | Failure] = field(default_factory=dict)
    scorers: Mapping[str, plugins.Scorer | Failure] = field(default_factory=dict)
    on_failure: Callable[[str, Failure], None] = lambda name, failure: None

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each scorer that has a weight, with its share of the score."""
        weights = {name: weight for name, weight in self.policy.scorers.items() if weight}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    @cached_property
    def resource_shares(self) -> NDArray[np.float64]:
        """How much memory, cpu and disk each count for in `headroom`, as a column."""
        weights = [getattr(self.policy.resource_weights, name) for name in RESOURCES]
        return np.array([[weight / sum(weights)] for weight in weights])

    def verdict(self, name: str, node: Node, request: PlacementRequest) -> Verdict:
        plugin = self.filters[name]
        if isinstance(plugin, Failure):
            return self._failed(name, plugin)
        try:
            verdict: object = plugin.check(_node_facts(node), _request_facts(request))
            if isinstance(verdict, plugins.Exclude | plugins.Demote):
                return type(verdict)(str(verdict.reason))
            if verdict is not None:
                raise TypeError("check() must return Exclude, Demote or None")
        except BaseException as error:
            return self._failed(name, failure_from(error))
        return None

    def excludes(self, node: Node, request: PlacementRequest) -> bool:
        return any(is_exclusion(self.verdict(name, node, request)) for name in self.filters)

    def score(self, name: str, node: Node, request: PlacementRequest) -> float | Failure:
        plugin = self.scorers[name]
        if isinstance(plugin, Failure):
            return self._failed(name, plugin)
        try:
            score = plugin.score(_node_facts(node), _request_facts(request))
            if not math.isfinite(score):
                raise ValueError("score() must return a number from 0 to 1")
            return min(1.0, max(0.0, float(score)))
        except BaseException as error:
            return self._failed(name, failure_from(error))

    def _failed(self, name: str, failure: Failure) -> Failure:
        self.on_failure(name, failure)
        return failure


def is_exclusion(verdict: Verdict) -> bool:
    return isinstance(verdict, plugins.Exclude | Failure)


def failure_from(error: BaseException) -> Failure:
    """Whatever a plug-in raises is its own failure, but for the user's Ctrl-C."""
    if isinstance(error, KeyboardInterrupt):
        raise error
    try:
        return Failure(f"{type(error).__name__}: {error}"[:300])
    except Exception:  # Putting it into words runs the plug-in's code too.
        return Failure(type(error).__name__)


def _node_facts(node: Node) -> plugins.Node:
    mirrored = node.mirrored
    return plugins.Node(
        id=node.id,
        name=mirrored.name,
        fqdn=mirrored.fqdn,
        labels=node.labels,
        limit=plugins.Ceilings(*node.limit),
        available=plugins.Ceilings(*node.available),
        allocated=plugins.Amounts(*node.allocated),
        reserved=plugins.Amounts(*node.reserved),
        servers=mirrored.server_count,
        holds=node.hold_count,
        free_ports=node.ports.free_count,
        eggs=mirrored.eggs,
        load=dict(node.health.load),
        recent_failures=node.health.failure_count,
    )


def _request_facts(request: PlacementRequest) -> plugins.Request:
    size = plugins.Amounts(*request.size)
    return plugins.Request(
        size, request.ports.count, request.labels, request.prefer_labels, request.egg
    )
