"""Explaining a placement to a host: what each step of it made of each node."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from app.placement.filtering import FilterResult
from app.placement.node import Node
from app.placement.ranking import Ranking
from app.placement.sizes import RESOURCES, UNITS
from app.placement.strategy import Failure, is_exclusion
from app.plugins import Demote
from app.values import scrubbed

Effect = Literal["excluded", "set_aside", "scored_0"]


@dataclass(frozen=True, slots=True)
class Reason:
    code: str
    effect: Effect
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ScorerPart:
    value: float
    share: float  # of the scorers' weights
    part: float  # value x share; the parts add up to the score


@dataclass(frozen=True, slots=True)
class NodeExplanation:
    node_id: int
    name: str
    eligible: bool  # it passed the filter
    reasons: list[Reason]
    score: float | None
    scorers: dict[str, ScorerPart]


@dataclass(frozen=True, slots=True)
class Explanation:
    node_id: int | None
    nodes: list[NodeExplanation]  # best first


def explain(filtered: FilterResult) -> Explanation:
    ranking = Ranking(filtered)
    order = [*ranking.every_eligible().tolist(), *np.flatnonzero(~filtered.eligible).tolist()]
    nodes = [_explain_node(ranking, column) for column in order]
    return Explanation(nodes[0].node_id if filtered.fits else None, nodes)


def _explain_node(ranking: Ranking, column: int) -> NodeExplanation:
    filtered = ranking.filtered
    node = filtered.fleet.nodes[column]
    if not filtered.eligible[column]:
        reasons = list(_exclusions(filtered, node, column))
        return NodeExplanation(node.id, node.mirrored.name, False, reasons, None, {})

    reasons = list(_setbacks(ranking, node, column))
    parts = {}
    for name, share in ranking.shares.items():
        value = float(ranking.values[name][column])
        parts[name] = ScorerPart(round(value, 9), round(share, 9), round(value * share, 9))
        if failure := ranking.scorer_failures.get((name, column)):
            reasons.append(Reason(name, "scored_0", _plugin_said(name, failure)))
    score = float(ranking.scores[column])
    return NodeExplanation(node.id, node.mirrored.name, True, reasons, score, parts)


def _exclusions(filtered: FilterResult, node: Node, column: int) -> Iterator[Reason]:
    def excluded(code: str, detail: str, **figures: object) -> Reason:
        return Reason(code, "excluded", detail, figures)

    request = filtered.request
    failed = {reason for reason, mask in filtered.turned_away.items() if mask[column]}
    for reason in node.reasons:
        yield excluded(reason.value, reason.detail)
    for name, need, left in zip(
        RESOURCES, node.policy.charge(request.size), node.available, strict=True
    ):
        if name in failed:
            detail = f"It has {left} {UNITS[name]} of {name} available; {need} is wanted."
            yield excluded(name, detail, wanted=need, available=left)
    if "max_servers" in failed:
        count, most = node.mirrored.server_count + node.hold_count, node.policy.max_servers
        detail = f"It has {count} servers and holds, and may have {most}."
        yield excluded("max_servers", detail, count=count, limit=most)
    if "ports" in failed:
        free, wanted = node.ports.free_count, request.ports.count
        detail = f"Of its {free} free ports, no {wanted} on one IP suit the request."
        yield excluded("ports", detail, wanted=wanted, available=free)
    if missing := sorted(request.labels - node.labels):
        yield excluded("labels", f"It lacks the labels: {', '.join(missing)}.", missing=missing)
    if unasked := sorted(node.only_for - request.labels):
        detail = f"It is only for requests with the labels: {', '.join(unasked)}."
        yield excluded("labels", detail, only_for=unasked)
    if rules := filtered.constraints.strictly_against(node.id):
        yield excluded(
            "rules", f"It would break the strict rules: {', '.join(rules)}.", rules=rules
        )
    for name, verdicts in filtered.verdicts.items():
        if (verdict := verdicts[column]) and is_exclusion(verdict):
            yield excluded(name, _plugin_said(name, verdict))


def _setbacks(ranking: Ranking, node: Node, column: int) -> Iterator[Reason]:
    """A demotion is always shown, even when every node has one and so none is set aside."""

    def set_aside(code: str, detail: str, **figures: object) -> Reason:
        return Reason(code, "set_aside", detail, figures)

    filtered = ranking.filtered
    circuit, failures = filtered.fleet.strategy.policy.circuit, len(node.health.failures)
    if 0 < circuit.failures <= failures:
        detail = f"Its circuit is open: {failures} failures in {circuit.window_seconds} seconds."
        yield set_aside("circuit", detail, failures=failures, limit=circuit.failures)
    for name, load in node.health.over(node.policy.max_load).items():
        most = getattr(node.policy.max_load, name)
        detail = f"Its {name} load is {load:g}%, and max_load is {most:g}%."
        yield set_aside("max_load", detail, resource=name, load=load, limit=most)
    for name, verdicts in filtered.verdicts.items():
        if isinstance(verdict := verdicts[column], Demote):
            yield set_aside(name, _plugin_said(name, verdict))

    step = next((step for step, mask in ranking.set_aside.items() if mask[column]), None)
    if step == "rule_priority":
        priority = filtered.constraints.priority(node.id)
        detail = f"Node rules give it priority {priority}, and another node more."
        yield set_aside(step, detail, priority=priority)
    elif step == "loose_rules":
        rules = filtered.constraints.loosely_against(node.id)
        yield set_aside(step, f"It would break the loose rules: {', '.join(rules)}.", rules=rules)
    elif step == "prefer_labels":
        missing = sorted(filtered.request.prefer_labels - node.labels)
        detail = f"It lacks the preferred labels: {', '.join(missing)}."
        yield set_aside(step, detail, missing=missing)
    elif step == "priority":
        detail = f"Its priority is {node.policy.priority}, and a higher tier has room."
        yield set_aside(step, detail, priority=node.policy.priority)


def _plugin_said(name: str, answer: Any) -> str:
    verb = "failed" if isinstance(answer, Failure) else "says"
    return scrubbed(f"The plug-in {name} {verb}: {answer.reason}")
