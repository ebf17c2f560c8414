"""Strict rules that cannot all be kept, however much room there is."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from app.placement.rules import Group, Rule, RuleBook, RuleKind


@dataclass(frozen=True, slots=True)
class Conflict:
    rule_ids: frozenset[str]
    detail: str


def conflicts(rules: Collection[Rule], node_ids: Collection[int]) -> Iterator[Conflict]:
    book = RuleBook(rule for rule in rules if rule.strict)

    def node_rules(group: Group) -> list[Rule]:
        return book.rules_on(group.members, RuleKind.NODE)

    def permitted(group: Group) -> set[int]:
        return set(node_ids).intersection(*(rule.nodes for rule in node_rules(group)))

    def causes(*groups: Group) -> frozenset[str]:
        return frozenset().union(
            *(group.rule_ids | {rule.id for rule in node_rules(group)} for group in groups)
        )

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


def _each_gets_its_own(choices: Sequence[set[int]]) -> bool:
    """Bipartite matching, by augmenting paths."""
    owners: dict[int, int] = {}

    def assign(chooser: int, tried: set[int]) -> bool:
        for node_id in sorted(choices[chooser], key=owners.__contains__):
            if node_id not in tried:
                tried.add(node_id)
                if node_id not in owners or assign(owners[node_id], tried):
                    owners[node_id] = chooser
                    return True
        return False

    return all(assign(chooser, set()) for chooser in range(len(choices)))


def _names(members: Collection[str]) -> str:
    return ", ".join(sorted(members)[:10]) + (" and others" if len(members) > 10 else "")
