"""Colocation rules, and what they leave open to one member."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple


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


def with_stand_in(rules: Iterable[Rule], member: str | None, stand_in: str) -> list[Rule]:
    """The rules, keeping a member's rivals away from its stand-in too.

    A server that is on its way between two nodes counts on both, under two names.
    """
    return [
        replace(rule, members=rule.members | {stand_in})
        if rule.kind is RuleKind.SEPARATE and member in rule.members
        else rule
        for rule in rules
    ]


@dataclass(frozen=True, slots=True)
class Constraint:
    """One rule's say: a member belongs on `nodes`, or with `keep_off` anywhere else."""

    rule_id: str
    nodes: frozenset[int]
    keep_off: bool = False

    def is_broken_on(self, node_id: int) -> bool:
        return (node_id in self.nodes) == self.keep_off


@dataclass(frozen=True)
class Constraints:
    """What is asked for each node of a fleet is worked out once, for all of the rules together."""

    strict: tuple[Constraint, ...] = ()
    loose: tuple[Constraint, ...] = ()
    node_rules: tuple[Rule, ...] = ()

    def permits(self, node_id: int) -> bool:
        required, barred = self._required_and_barred
        return node_id not in barred and (required is None or node_id in required)

    def strictly_against(self, node_id: int, most: int | None = None) -> list[str]:
        broken = (each.rule_id for each in self._strict_by_id if each.is_broken_on(node_id))
        return [rule_id for rule_id, _ in islice(groupby(broken), most)]

    def loosely_against(self, node_id: int, most: int | None = None) -> list[str]:
        broken = (each.rule_id for each in self.loose if each.is_broken_on(node_id))
        return list(islice(broken, most))

    def count_loosely_against(self, node_id: int) -> int:
        elsewhere, differences = self._loose_counts
        return elsewhere + differences[node_id]

    def priority(self, node_id: int) -> int:
        """The sum of the node's priorities, with -1 for each node rule that does not list it."""
        return self._priorities[node_id] - len(self.node_rules)

    @cached_property
    def _strict_by_id(self) -> list[Constraint]:
        return sorted(self.strict, key=lambda each: each.rule_id)

    @cached_property
    def _required_and_barred(self) -> tuple[frozenset[int] | None, frozenset[int]]:
        homes = [each.nodes for each in self.strict if not each.keep_off]
        barred = frozenset[int]().union(*(each.nodes for each in self.strict if each.keep_off))
        return frozenset.intersection(*homes) if homes else None, barred

    @cached_property
    def _loose_counts(self) -> tuple[int, Counter[int]]:
        differences = Counter(node for each in self.loose if each.keep_off for node in each.nodes)
        homes = [each.nodes for each in self.loose if not each.keep_off]
        differences.subtract(Counter(node for nodes in homes for node in nodes))
        return len(homes), differences

    @cached_property
    def _priorities(self) -> Counter[int]:
        sums: Counter[int] = Counter()
        for rule in self.node_rules:
            for node_id, priority in rule.nodes.items():
                sums[node_id] += priority + 1
        return sums


UNCONSTRAINED = Constraints()


@dataclass(frozen=True, slots=True)
class Group:
    """Members that together rules join, directly or through one another."""

    members: frozenset[str]
    rule_ids: frozenset[str] = frozenset()


class Seating:
    """Where members sit. Each set of members is counted once, however many rules ask about it."""

    def __init__(self, member_nodes: MemberNodes) -> None:
        self.member_nodes = member_nodes
        self._counts: dict[frozenset[str], Counter[int]] = {}

    def counts(self, members: frozenset[str]) -> Counter[int]:
        """How many of these members each node has."""
        if members not in self._counts:
            nodes = self.member_nodes
            self._counts[members] = Counter([nodes[name] for name in members if name in nodes])
        return self._counts[members]


def _fullest(counts: Counter[int]) -> frozenset[int]:
    most = max(counts.values(), default=0)
    return frozenset([node_id for node_id, count in counts.items() if count == most])


class _Tie(NamedTuple):
    """Whom one rule has a member join, or with `keep_off` avoid. None of them is the member."""

    rule_id: str
    is_strict: bool
    others: Sequence[frozenset[str]]  # as several sets, so that a large group is never copied
    keep_off: bool = False


class _Bearing:
    """The rules that bear on one member, worked out once for where the other members sit now.

    A cart's search asks again and again, with only the cart's own items in other places. Each
    answer then costs as much as the cart has items, and not as much as the rules have members.
    """

    def __init__(
        self,
        ties: Iterable[_Tie],
        fixed: Constraints,
        seating: Seating,
        movable: frozenset[str] = frozenset(),
    ) -> None:
        self._fixed = fixed
        self._ties = []
        for tie in ties:
            counts = seating.counts(tie.others[0])
            if len(tie.others) > 1:  # Only for `keep_off`, where the numbers do not matter.
                counts = Counter(set[int]().union(*map(seating.counts, tie.others)))
            nodes = frozenset(counts) if tie.keep_off else _fullest(counts)
            movers = frozenset[str]().union(*(movable & each for each in tie.others))
            self._ties.append((tie, counts, Constraint(tie.rule_id, nodes, tie.keep_off), movers))

    def constraints(self, moved: MemberNodes) -> Constraints:
        strict: list[Constraint] = []
        loose: list[Constraint] = []
        for tie, counts, constraint, movers in self._ties:
            if arrivals := [moved[name] for name in movers if name in moved]:
                nodes = constraint.nodes.union(arrivals)
                if not tie.keep_off:  # No other node can have become the fullest.
                    nodes = _fullest(Counter({n: counts[n] for n in nodes}) + Counter(arrivals))
                constraint = Constraint(tie.rule_id, nodes, tie.keep_off)
            if tie.keep_off or constraint.nodes:
                (strict if tie.is_strict else loose).append(constraint)
        return Constraints((*strict, *self._fixed.strict), tuple(loose), self._fixed.node_rules)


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
        hosts = [rule for rule in self.rules if not rule.of_cart]
        self._hosts_groups = (
            self._groups[True]
            if len(hosts) == len(self.rules)
            else _merged(rule for rule in hosts if rule.strict)
        )

    def binds(self, member: str | None) -> bool:
        return member in self._by_member

    def group(self, member: str, *, strict: bool = True) -> Group:
        return self._groups[strict].get(member) or Group(frozenset([member]))

    def rules_on(self, members: Iterable[str], kind: RuleKind) -> list[Rule]:
        found = {rule.id: rule for name in members for rule in self._by_member.get(name, ())}
        return [found[key] for key in sorted(found) if found[key].kind is kind]

    def constraints(self, member: str | None, member_nodes: MemberNodes) -> Constraints:
        if member is None or not self.binds(member):
            return UNCONSTRAINED
        return _Bearing(*self.ties_of(member), Seating(member_nodes)).constraints({})

    def ties_of(self, member: str) -> tuple[list[_Tie], Constraints]:
        """The member's ties to other members, and what node rules say wherever those sit.

        A group inherits its members' rules. What it gets through a loose tie is loose.
        """
        group = self.group(member)
        loose = self._groups[False]
        loose_groups = {loose[name] for name in group.members if name in loose}
        circle = group.members.union(
            *self._with_their_groups(frozenset[str]().union(*(g.members for g in loose_groups)))
        )

        def joining(joined: Group, is_strict: bool) -> _Tie:
            others = joined.members - {member} if member in joined.members else joined.members
            return _Tie(min(joined.rule_ids), is_strict, [others])

        ties = [joining(group, True)] if group.rule_ids else []
        ties += sorted(joining(each, False) for each in loose_groups)
        # A cart can join groups that sit apart. The larger must not draw members from the smaller.
        hosts = self._hosts_groups.get(member, group)
        if len(hosts.members) != len(group.members):
            ties.append(joining(hosts, True))
        for rule in self.rules_on(circle, RuleKind.SEPARATE):
            direct = not rule.members.isdisjoint(group.members)
            others = self._with_their_groups(rule.members - (group.members if direct else circle))
            if member in rule.members:
                # No conflict check sees a cart, so one can join what this rule parts.
                others[0] |= rule.members - {member}
            ties.append(_Tie(rule.id, rule.strict and direct, others, keep_off=True))
        node_rules = self.rules_on(circle, RuleKind.NODE)
        binding = tuple(
            Constraint(rule.id, frozenset(rule.nodes))
            for rule in node_rules
            if rule.strict and not rule.members.isdisjoint(group.members)
        )
        return ties, Constraints(binding, node_rules=tuple(node_rules))

    def violations(self, rule: Rule, seating: Seating) -> set[str]:
        """The rule's own members that sit against it."""
        nodes = seating.member_nodes
        placed = {member: nodes[member] for member in rule.members if member in nodes}
        if rule.kind is RuleKind.NODE:
            return {member for member, node_id in placed.items() if node_id not in rule.nodes}
        if rule.kind is RuleKind.TOGETHER:
            homes = _fullest(
                seating.counts(self.group(min(rule.members), strict=rule.strict).members)
            )
            return {member for member, node_id in placed.items() if homes != {node_id}}
        listed = Counter(self.group(member).members for member in rule.members)
        in_use = set(placed.values())
        groups_on = Counter(
            node for each in listed for node in seating.counts(each).keys() & in_use
        )

        def has_company(group: frozenset[str], node_id: int) -> bool:
            # Its own group counts only if the rule lists another member of that.
            is_torn = listed[group] > 1 and seating.counts(group)[node_id] > 1
            return is_torn or groups_on[node_id] > 1

        return {name for name, at in placed.items() if has_company(self.group(name).members, at)}

    def _with_their_groups(self, members: frozenset[str]) -> list[frozenset[str]]:
        """These members, and then those of each strict group that any of them is in."""
        groups = self._groups[True]
        return [members, *{groups[name].members for name in members if name in groups}]


def _merged(rules: Iterable[Rule]) -> dict[str, Group]:
    """The group of each member of a together rule: the connected parts of the graph of rules."""
    unvisited: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        if rule.kind is RuleKind.TOGETHER:
            for member in rule.members:
                unvisited[member].append(rule)
    groups: dict[str, Group] = {}
    for first in list(unvisited):
        if first in groups:
            continue
        members, rule_ids, waiting = {first}, set(), [first]
        while waiting:
            for rule in unvisited.pop(waiting.pop()):
                if rule.id not in rule_ids:
                    rule_ids.add(rule.id)
                    waiting += rule.members - members
                    members |= rule.members
        groups |= dict.fromkeys(members, Group(frozenset(members), frozenset(rule_ids)))
    return groups


@dataclass(frozen=True)
class RuleContext:
    """The rules that bear on some items, where their members sit, and which member each item is."""

    book: RuleBook = field(default_factory=RuleBook)
    member_nodes: MemberNodes = field(default_factory=dict)
    members: Sequence[str] = ()
    _bearings: dict[int, _Bearing] = field(default_factory=dict, init=False, compare=False)

    def constraints(self, item: int, placed: Mapping[int, int]) -> Constraints:
        """`placed` gives the nodes of the items that have one so far."""
        if not self.book.rules or not self.book.binds(member := self.members[item]):
            return UNCONSTRAINED
        in_cart = {self.members[other]: node_id for other, node_id in placed.items()}
        if not self.member_nodes.keys().isdisjoint(in_cart):  # They leave one node for another.
            return self.book.constraints(member, {**self.member_nodes, **in_cart})
        if item not in self._bearings:
            ties = self.book.ties_of(member)
            self._bearings[item] = _Bearing(*ties, self._seating, frozenset(self.members))
        return self._bearings[item].constraints(in_cart)

    @cached_property
    def _seating(self) -> Seating:
        return Seating(self.member_nodes)
