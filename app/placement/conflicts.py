"""Strict rules that cannot all be kept, however much room there is."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import and_

from app.placement.rules import Group, Rule, RuleBook, RuleKind


@dataclass(frozen=True, slots=True)
class Conflict:
    rule_ids: frozenset[str]
    detail: str


def conflicts(rules: Collection[Rule], node_ids: Collection[int]) -> Iterator[Conflict]:
    book = RuleBook(rule for rule in rules if rule.strict)

    bits = {node_id: 1 << place for place, node_id in enumerate(node_ids)}
    every_node = (1 << len(bits)) - 1
    listed = {r.id: sum(bits.get(node_id, 0) for node_id in r.nodes) for r in book.rules}

    @cache
    def node_rule_ids(group: Group) -> frozenset[str]:
        return frozenset(rule.id for rule in book.rules_on(group.members, RuleKind.NODE))

    @cache
    def permitted(group: Group) -> int:
        return reduce(and_, (listed[rule_id] for rule_id in node_rule_ids(group)), every_node)

    def causes(*groups: Group) -> frozenset[str]:
        return frozenset().union(*(group.rule_ids | node_rule_ids(group) for group in groups))

    restricted = (rule for rule in book.rules if rule.kind is RuleKind.NODE)
    for group in {book.group(member) for rule in restricted for member in rule.members}:
        if not permitted(group):
            yield Conflict(causes(group), f"No node is permitted to {_names(group.members)}.")

    for rule in book.rules:
        if rule.kind is not RuleKind.SEPARATE:
            continue
        groups = list({book.group(member) for member in rule.members})
        torn = [group for group in groups if len(group.members & rule.members) > 1]
        for group in torn:
            names = _names(group.members & rule.members)
            yield Conflict(group.rule_ids | {rule.id}, f"{names} must be together and separate.")
        if not torn and not _each_gets_its_own([permitted(group) for group in groups]):
            detail = f"There are too few permitted nodes to separate {_names(rule.members)}."
            yield Conflict(causes(*groups) | {rule.id}, detail)


def _each_gets_its_own(choices: Sequence[int]) -> bool:
    """Bipartite matching, by the shortest augmenting paths. Each node is one bit."""
    owners: dict[int, int] = {}
    taken = 0
    for newcomer in range(len(choices)):
        # Look for a chooser with a free node, among those whose nodes could make way.
        queue: list[tuple[int, int]] = [(newcomer, 0)]  # a chooser, and the node that it has
        wanted_by: dict[int, tuple[int, int]] = {}
        seen = 0
        for entry in queue:
            if free := choices[entry[0]] & ~taken:
                break
            new, seen = choices[entry[0]] & ~seen, seen | choices[entry[0]]
            while new:
                new -= (node := new & -new)
                wanted_by[node] = entry
                queue.append((owners[node], node))
        else:
            return False
        taken |= (node := free & -free)
        while node:
            owners[node], node = entry
            entry = wanted_by.get(node, entry)
    return True


def _names(members: Collection[str]) -> str:
    return ", ".join(sorted(members)[:10]) + (" and others" if len(members) > 10 else "")
