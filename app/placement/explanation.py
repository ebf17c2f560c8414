"""Explaining a placement to a host: what each step of it made of each node."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from app.placement.filtering import FilterResult
from app.placement.fleet import Fleet
from app.placement.node import Node
from app.placement.ports import PortRequest
from app.placement.ranking import Ranking
from app.placement.request import label_set
from app.placement.sizes import RESOURCES
from app.placement.strategy import Failure, is_exclusion
from app.placement.wording import count, listed, told_apart
from app.plugins import Demote
from app.values import scrubbed

# A reason is given for each node, so a long list in it would be repeated a thousand times.
MOST_RULES_LISTED = 100  # in its figures
MOST_NAMED = 10  # labels or rules in its sentence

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
    chance: float = 0.0  # that a hold would be given this node


@dataclass(frozen=True, slots=True)
class Explanation:
    node_id: int | None
    nodes: list[NodeExplanation]  # best first

    @classmethod
    def of(cls, nodes: list[NodeExplanation]) -> Self:
        return cls(nodes[0].node_id if nodes and nodes[0].eligible else None, nodes)


def explain_nodes(filtered: FilterResult) -> Iterator[NodeExplanation]:
    """Best first. Each is worked out as it is asked for, so that the caller can pause between."""
    ranking = Ranking(filtered)
    order = [*ranking.every_eligible().tolist(), *np.flatnonzero(~filtered.eligible).tolist()]
    chances = ranking.chances()
    for column in order:
        yield replace(_explain_node(ranking, column), chance=chances.get(column, 0.0))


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
            has, needs = told_apart(left or 0, need, name)
            detail = (
                f"It has {has} of {name.replace('cpu', 'CPU')} left, and the order needs {needs}."
            )
            yield excluded(name, detail, wanted=need, available=left)
    if "max_servers" in failed:
        taken, most = node.mirrored.server_count + node.hold_count, node.policy.max_servers
        detail = f"It may have {count(most or 0, 'server')}, and has {taken:,} with its holds."
        yield excluded("max_servers", detail, count=taken, limit=most)
    if "ports" in failed:
        free, wanted = node.ports.free_count, request.ports.count
        detail = _ports_lacking(free, request.ports)
        yield excluded("ports", detail, wanted=wanted, available=free)
    missing, unasked = map(sorted, node.label_gaps(request.labels))
    if missing:
        yield excluded("labels", f"It lacks the labels: {_named(missing)}.", missing=missing)
    if unasked := sorted({*unasked, *label_set(node.mirrored.reserved_for) - request.labels}):
        detail = f"It is only for requests with the labels: {_named(unasked)}."
        yield excluded("labels", detail, only_for=unasked)
    if not node.mirrored.accepts(request.egg):
        yield excluded("labels", f"Its tags in the panel do not accept egg {request.egg}.")
    if "rules" in failed:
        rules = filtered.constraints.strictly_against(node.id, MOST_RULES_LISTED)
        yield excluded("rules", f"It would break the strict rules: {_named(rules)}.", rules=rules)
    for name, verdicts in filtered.verdicts.items():
        if (verdict := verdicts[column]) and is_exclusion(verdict):
            yield excluded(name, _plugin_said(name, verdict))


def _named(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (" and others" if len(names) > MOST_NAMED else "")


def _ports_lacking(free: int, wanted: PortRequest) -> str:
    if not free:
        return "It has no free port."
    return f"It has {count(free, 'free port')}, but the order needs {describe_ports(wanted)}."


def describe_ports(wanted: PortRequest) -> str:
    """Word a request for ports, as in "2 ports in a row from 25565-25600"."""
    words = [count(wanted.count, "port")]
    if wanted.count > 1 and wanted.adjacent:
        words.append("in a row")
    if wanted.ranges:
        source = "one from each of" if wanted.per_range and wanted.count > 1 else "from"
        words.append(
            f"{source} {listed(map(str, wanted.ranges), 'and' if wanted.per_range else 'or')}"
        )
    if wanted.dedicated_ip:
        words.append("on an IP that nobody else uses")
    elif wanted.count > 1:
        words.append("on one IP")
    return " ".join(words)


def demotions(node: Node, fleet: Fleet) -> Iterator[Reason]:
    """Yield what makes a node a last resort, whatever the order."""
    circuit, failures = fleet.strategy.policy.circuit, node.health.failure_count
    if 0 < circuit.failures <= failures:
        since = f"within {count(circuit.window_seconds, 'second')}"
        if node.health.witnessed_failures:
            since = "since it last worked"
        detail = f"It has failed to create {count(failures, 'server')} {since}."
        yield Reason(
            "circuit", "set_aside", detail, {"failures": failures, "limit": circuit.failures}
        )
    for name, load in node.health.over(node.policy.max_load).items():
        most = getattr(node.policy.max_load, name)
        detail = f"Its {name} load is {load:g}%, and max_load is {most:g}%."
        yield Reason(
            "max_load", "set_aside", detail, {"resource": name, "load": load, "limit": most}
        )


def _setbacks(ranking: Ranking, node: Node, column: int) -> Iterator[Reason]:
    """A demotion is always shown, even when every node has one and so none is set aside."""

    def set_aside(code: str, detail: str, **figures: object) -> Reason:
        return Reason(code, "set_aside", detail, figures)

    filtered = ranking.filtered
    yield from demotions(node, filtered.fleet)
    for name, verdicts in filtered.verdicts.items():
        if isinstance(verdict := verdicts[column], Demote):
            yield set_aside(name, _plugin_said(name, verdict))

    step = next((step for step, mask in ranking.set_aside.items() if mask[column]), None)
    if step == "rule_priority":
        priority = filtered.constraints.priority(node.id)
        detail = f"Node rules give it priority {priority}, and another node more."
        yield set_aside(step, detail, priority=priority)
    elif step == "loose_rules":
        rules = filtered.constraints.loosely_against(node.id, MOST_RULES_LISTED)
        yield set_aside(step, f"It would break the loose rules: {_named(rules)}.", rules=rules)
    elif step == "prefer_labels":
        missing = sorted(filtered.request.prefer_labels - node.labels)
        detail = f"It lacks the preferred labels: {_named(missing)}."
        yield set_aside(step, detail, missing=missing)
    elif step == "priority":
        detail = f"Its priority is {node.policy.priority}, and a higher tier has room."
        yield set_aside(step, detail, priority=node.policy.priority)


def _plugin_said(name: str, answer: Any) -> str:
    verb = "failed" if isinstance(answer, Failure) else "says"
    return scrubbed(f"The plug-in {name} {verb}: {answer.reason}")
