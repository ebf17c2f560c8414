"""Steps 2 to 4: prefer, score and pick among the nodes that passed the filter."""

from collections.abc import Iterator
from random import Random

import numpy as np

from app.placement import scorers
from app.placement.filtering import FilterResult
from app.placement.fleet import Columns, Figures, Mask
from app.placement.rules import UNCONSTRAINED
from app.placement.strategy import Failure
from app.plugins import Demote

ABOVE_LOOSE_RULES = 2  # preferences: demotion, and the priority from node rules
WORTH_NARROWING = 100  # candidates: fewer are quicker to sort whole
PAST_HALF = 1e-4  # Round sizes often score an exact half, which noise would round either way.
LEAST_CHANCE = 0.01  # a weighted draw's weight for a score at or below 0


class Ranking:
    def __init__(self, filtered: FilterResult) -> None:
        self.filtered, self._policy = filtered, filtered.fleet.strategy.policy
        self.set_aside: dict[str, Mask] = {}  # by the preference that did it
        self.scorer_failures: dict[tuple[str, int], Failure] = {}  # by scorer and column

        candidates = filtered.eligible
        self._merits = dict(self._preferences())
        for preference, merit in self._merits.items():
            if not np.count_nonzero(merit):
                continue
            best = candidates & (merit == merit.max(where=candidates, initial=-np.inf))
            if (dropped := candidates & ~best).any():
                self.set_aside[preference] = dropped
            candidates = best
        self.candidates = candidates

        self.shares = filtered.fleet.strategy.shares
        self.values = {name: self._values(name) for name in self.shares}
        mean = sum(self.shares[name] * values for name, values in self.values.items())
        # Rounded, so that float noise cannot decide what the tie-breaks should.
        self.scores: Figures = np.rint(mean * 1e9 + PAST_HALF) / 1e9

    def best_first(self, among: Mask | None = None, *, most: int | None = None) -> Columns:
        columns = (self.candidates if among is None else among).nonzero()[0]
        if most and len(columns) > WORTH_NARROWING + most:
            scores = self.scores[columns]
            columns = columns[scores >= np.partition(scores, -most)[-most]]
        committed = self.filtered.fleet.committed[0]  # of memory
        # The sort is stable and columns are in id order, so the lowest id wins a full tie.
        return columns[np.lexsort((committed[columns], -self.scores[columns]))][:most]

    def merit(self, column: int) -> tuple[float, ...]:
        """Higher is better. It orders nodes for one request, even across locations."""
        fleet = self.filtered.fleet
        preferences = (merit[column] for merit in self._merits.values())
        tie_breaks = -fleet.committed[0, column], -fleet.nodes[column].id
        return *preferences, self.scores[column], *tie_breaks

    def every_eligible(self) -> Columns:
        """The candidates, then the tiers that were set aside, the most nearly preferred first."""
        tiers = [self.candidates, *reversed(self.set_aside.values())]
        return np.concatenate([self.best_first(tier) for tier in tiers])

    def pick(self, order: Columns, random: Random | None) -> int:
        """One of the `top` of `order`; without a source of chance, the first."""
        top: list[int] = order[: self._policy.top].tolist()
        if random is None or self._policy.pick == "best":
            return top[0]
        if self._policy.pick == "uniform":
            return random.choice(top)
        return random.choices(top, np.maximum(self.scores[top], LEAST_CHANCE).tolist())[0]

    def chances(self) -> dict[int, float]:
        """How likely `pick` is to choose each column that it may choose."""
        policy = self._policy
        top = self.best_first(most=1 if policy.pick == "best" else policy.top)
        weighted = policy.pick == "weighted"
        weights = np.maximum(self.scores[top], LEAST_CHANCE) if weighted else np.ones(len(top))
        return dict(
            zip(top.tolist(), (weights / (weights.sum() or 1)).round(9).tolist(), strict=True)
        )

    def _preferences(self) -> Iterator[tuple[str, Figures]]:
        """In order of precedence. Each keeps the best of what the one before it left."""
        fleet, request, constraints = (
            self.filtered.fleet,
            self.filtered.request,
            self.filtered.constraints,
        )
        demoted = fleet.demoted
        for verdicts in self.filtered.verdicts.values():
            demoted = demoted | np.array([isinstance(each, Demote) for each in verdicts], bool)
        yield "demoted", -demoted.astype(np.float64)
        if constraints is not UNCONSTRAINED:
            yield "rule_priority", fleet.each(lambda node: constraints.priority(node.id))
            yield (
                "loose_rules",
                -fleet.each(lambda node: constraints.count_loosely_against(node.id)),
            )
        if request.prefer_labels:
            yield "prefer_labels", fleet.each(lambda node: len(request.prefer_labels & node.labels))
        yield "priority", fleet.priority

    def _values(self, name: str) -> Figures:
        if built_in := scorers.BUILT_IN.get(name):
            return built_in(self.filtered, self.candidates)
        fleet = self.filtered.fleet
        values = np.zeros(len(fleet))
        for column in np.flatnonzero(self.filtered.eligible).tolist():
            score = fleet.strategy.score(name, fleet.nodes[column], self.filtered.request)
            if isinstance(score, Failure):
                self.scorer_failures[name, column] = score
            else:
                values[column] = score
        return values
