"""Colocation rules, and what they leave open to one member."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class RuleKind(StrEnum):
    TOGETHER = "together"
    SEPARATE = "separate"
    NODE = "node"


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    kind: RuleKind
    members: frozenset[str]
    nodes: Mapping[int, int] = field(default_factory=dict)  # each listed node's priority
    strict: bool = True
    of_cart: bool = False  # a buyer's, and not the host's


MemberNodes = Mapping[str, int]  # the node of each member that has a server or a live hold


@dataclass(frozen=True, slots=True)
class Constraint:
    """One rule's say: a member belongs on `nodes`, or with `keep_off` anywhere else."""

    rule_id: str
    nodes: frozenset[int]
    keep_off: bool = False

    def is_broken_on(self, node_id: int) -> bool:
        return (node_id in self.nodes) == self.keep_off


@dataclass(frozen=True, slots=True)
class Constraints:
    strict: tuple[Constraint, ...] = ()
    loose: tuple[Constraint, ...] = ()
    node_rules: tuple[Rule, ...] = ()

    def permits(self, node_id: int) -> bool:
        return not any(constraint.is_broken_on(node_id) for constraint in self.strict)

    def strictly_against(self, node_id: int) -> list[str]:
        return sorted(
            {constraint.rule_id for constraint in self.strict if constraint.is_broken_on(node_id)}
        )

    def loosely_against(self, node_id: int) -> list[str]:
        return [constraint.rule_id for constraint in self.loose if constraint.is_broken_on(node_id)]

    def priority(self, node_id: int) -> int:
        return sum(rule.nodes.get(node_id, -1) for rule in self.node_rules)


UNCONSTRAINED = Constraints()


@dataclass(frozen=True, slots=True)
class Group:
    """Members that together rules join, directly or through one another."""

    members: frozenset[str]
    rule_ids: frozenset[str] = frozenset()

    def homes(self, member_nodes: MemberNodes, but_for: str | None = None) -> frozenset[int]:
        """The nodes that have the most of its members."""
        counts = Counter(
            member_nodes[name] for name in self.members if name in member_nodes and name != but_for
        )
        most = max(counts.values(), default=0)
        return frozenset(node_id for node_id, count in counts.items() if count == most)


class RuleBook:
    """The enabled rules, with together rules of equal strictness merged."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = sorted(rules, key=lambda rule: rule.id)
        self._by_member: dict[str, list[Rule]] = defaultdict(list)
        for rule in self.rules:
            for member in rule.members:
                self._by_member[member].append(rule)
        self._groups = {
            strict: _merged(rule for rule in self.rules if rule.strict == strict)
            for strict in (True, False)
        }
        self._hosts_groups = _merged(r for r in self.rules if r.strict and not r.of_cart)

    def binds(self, member: str | None) -> bool:
        return member in self._by_member

    def group(self, member: str, *, strict: bool = True) -> Group:
        return self._groups[strict].get(member) or Group(frozenset([member]))

    def rules_on(self, members: Iterable[str], kind: RuleKind) -> list[Rule]:
        found = {rule.id: rule for name in members for rule in self._by_member.get(name, ())}
        return [found[key] for key in sorted(found) if found[key].kind is kind]

    def constraints(self, member: str | None, member_nodes: MemberNodes) -> Constraints:
        """A group inherits its members' rules. What it gets through a loose tie is loose."""
        if member is None or not self.binds(member):
            return UNCONSTRAINED
        group = self.group(member)
        loose_groups = {self.group(name, strict=False) for name in group.members}
        circle = self._with_their_groups(name for each in loose_groups for name in each.members)
        strict: list[Constraint] = []
        loose: list[Constraint] = []

        def is_binding(rule: Rule) -> bool:
            return rule.strict and not rule.members.isdisjoint(group.members)

        for each in (group, *sorted(loose_groups, key=lambda each: sorted(each.rule_ids))):
            if each.rule_ids and (homes := each.homes(member_nodes, but_for=member)):
                (strict if each is group else loose).append(Constraint(min(each.rule_ids), homes))
        # A cart can join groups that sit apart. The larger must not draw members from the smaller.
        hosts = self._hosts_groups.get(member, group)
        if hosts.members != group.members and (homes := hosts.homes(member_nodes, but_for=member)):
            strict.append(Constraint(min(hosts.rule_ids), homes))
        for rule in self.rules_on(circle, RuleKind.SEPARATE):
            direct = not rule.members.isdisjoint(group.members)
            others = self._with_their_groups(rule.members - (group.members if direct else circle))
            if member in rule.members:
                # No conflict check sees a cart, so one can join what this rule parts.
                others |= rule.members - {member}
            taken = frozenset(member_nodes[name] for name in others if name in member_nodes)
            (strict if is_binding(rule) else loose).append(
                Constraint(rule.id, taken, keep_off=True)
            )
        node_rules = self.rules_on(circle, RuleKind.NODE)
        strict += [
            Constraint(rule.id, frozenset(rule.nodes)) for rule in node_rules if is_binding(rule)
        ]
        return Constraints(tuple(strict), tuple(loose), tuple(node_rules))

    def violations(self, rule: Rule, member_nodes: MemberNodes) -> set[str]:
        """The rule's own members that sit against it."""
        placed = {member: member_nodes[member] for member in rule.members if member in member_nodes}
        if rule.kind is RuleKind.NODE:
            return {member for member, node_id in placed.items() if node_id not in rule.nodes}
        if rule.kind is RuleKind.TOGETHER:
            homes = self.group(min(rule.members), strict=rule.strict).homes(member_nodes)
            return {member for member, node_id in placed.items() if homes != {node_id}}
        return {
            member
            for member, node_id in placed.items()
            for other in self._with_their_groups(rule.members - {member}) - {member}
            if member_nodes.get(other) == node_id
        }

    def _with_their_groups(self, members: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self.group(member).members for member in members))


def _merged(rules: Iterable[Rule]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for rule in rules:
        if rule.kind is RuleKind.TOGETHER:
            joined = {groups[member] for member in rule.members if member in groups}
            merged = Group(
                rule.members.union(*(group.members for group in joined)),
                frozenset([rule.id]).union(*(group.rule_ids for group in joined)),
            )
            groups.update(dict.fromkeys(merged.members, merged))
    return groups


@dataclass(frozen=True, slots=True)
class RuleContext:
    """The rules that bear on some items, where their members sit, and which member each item is."""

    book: RuleBook = field(default_factory=RuleBook)
    member_nodes: MemberNodes = field(default_factory=dict)
    members: Sequence[str] = ()

    def constraints(self, item: int, placed: Mapping[int, int]) -> Constraints:
        """`placed` gives the nodes of the items that have one so far."""
        if not self.book.rules:
            return UNCONSTRAINED
        in_cart = {self.members[other]: node_id for other, node_id in placed.items()}
        return self.book.constraints(self.members[item], {**self.member_nodes, **in_cart})
