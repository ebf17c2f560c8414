"""Who took what on which node, and when.

A change happens somewhere between a request and its answer, so each stay has two spans: when it
*surely* took its room, and when it *may* have. Roost has oversold only if the sure stays do not
fit, and has refused falsely only if there was room beside all the possible ones.
"""

import heapq
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.rules import Member

NEVER = math.inf
NEARLY_FULL = 0.9  # of a location's memory


class Amounts(NamedTuple):
    memory: int = 0
    cpu: int = 0
    disk: int = 0
    ports: int = 0

    def within(self, other: "Amounts") -> bool:
        return all(mine <= theirs for mine, theirs in zip(self, other, strict=True))

    def beyond(self, other: "Amounts") -> "Amounts":
        return Amounts(*(max(0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))


NOTHING = Amounts()


def total(parts: Iterable[Amounts]) -> Amounts:
    return Amounts(*map(sum, zip(NOTHING, *parts, strict=True)))


class Node(NamedTuple):
    id: int
    location: str
    limit: Amounts


class Span(NamedTuple):
    start: float
    end: float


@dataclass(slots=True, eq=False)
class Stay:
    node_id: int
    amounts: Amounts
    maybe_from: float
    maybe_until: float = NEVER
    sure_from: float = NEVER
    sure_until: float = NEVER
    port_ids: frozenset[int] = frozenset()
    owner: str = ""
    closes_node: bool = False  # as maintenance does
    is_new_hold: bool = False
    subject: str = ""  # Stays that have the same one are for one server, and overlap.
    member: Member | None = None

    def end(self, during: Span) -> None:
        self.sure_until = min(self.sure_until, during.start)
        self.maybe_until = min(self.maybe_until, during.end)


class Wish(NamedTuple):
    """What somebody asked for, and the nodes on which it could have been granted."""

    amounts: Amounts
    node_ids: Collection[int]
    owner: str
    member: Member | None = None


def taken_by(stays: Iterable[Stay]) -> Amounts:
    largest: dict[object, Amounts] = {}
    for stay in stays:
        other = largest.get(key := stay.subject or stay)
        largest[key] = Amounts(*map(max, other, stay.amounts)) if other else stay.amounts
    return total(largest.values())


class Room:
    def __init__(self, nodes: Iterable[Node], findings: Findings) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.locations = sorted({node.location for node in self.nodes.values()})
        self.writes_nearly_full = 0
        self._findings = findings
        self._stays: dict[int, list[Stay]] = {node_id: [] for node_id in self.nodes}
        self._open: dict[int, float] = {}  # when each unanswered request began, oldest first
        self._cases: list[tuple[float, int, float, Callable[[], object]]] = []
        self._numbers = count()

    def nodes_in(self, location: str) -> list[int]:
        return [node.id for node in self.nodes.values() if node.location == location]

    def add(self, stay: Stay) -> Stay:
        if stay in self._stays[stay.node_id]:
            return stay
        self._stays[stay.node_id].append(stay)
        if stay.sure_from < stay.sure_until:
            self.file(Span(stay.sure_from, stay.sure_from), lambda: self._judge_grant(stay))
        return stay

    def refused(self, wish: Wish, span: Span) -> None:
        self.file(span, lambda: self._judge_refusal(wish, span))

    def waited(self, wish: Wish, span: Span) -> None:
        """A paid order was surely in line throughout this span."""
        self.file(span, lambda: self._judge_wait(wish, span))

    def planned(self, targets: Mapping[Member, int], plan_id: str, span: Span) -> None:
        """A move plan is to take these members of rules to these nodes."""

        def judge() -> None:
            for member in targets:
                self._judge_placement(member, targets, plan_id, span)

        self.file(span, judge)
        for member in targets:  # The others now go by a node that it may never reach.
            member.rule.excuse(span.start)

    def unknown(self, node_id: int, span: Span) -> None:
        """Anything may have been held on this node, or have been about to leave it."""
        for stay in self.possible(node_id, span):
            if stay.member:
                stay.member.rule.excuse(span.start)
        self.add(Stay(node_id, self.nodes[node_id].limit, *span, closes_node=True))

    def reported(self, node_id: int, taken: Amounts, span: Span) -> None:
        """Roost said that servers and holds together take this much. Ports are left out."""
        self.file(span, lambda: self._judge_report(node_id, taken, span))

    def written(self, location: str, at: float) -> None:
        def judge() -> None:
            self.writes_nearly_full += self.fullness(location, at) >= NEARLY_FULL

        self.file(Span(at, at), judge)

    def left(self, node_id: int, at: float) -> Amounts:
        return self.nodes[node_id].limit.beyond(taken_by(self.sure(node_id, Span(at, at))))

    def surely_left(self, node_id: int, span: Span) -> Amounts:
        """What was for sale throughout, beside all that may have been there."""
        stays = self.possible(node_id, span)
        is_closed = any(stay.closes_node for stay in stays)
        return NOTHING if is_closed else self.nodes[node_id].limit.beyond(taken_by(stays))

    def fullness(self, location: str, at: float) -> float:
        node_ids = self.nodes_in(location)
        left = sum(self.left(node_id, at).memory for node_id in node_ids)
        return 1 - left / sum(self.nodes[node_id].limit.memory for node_id in node_ids)

    @contextmanager
    def awaiting_answer(self) -> Iterator[None]:
        """Nothing after this moment is judged until the block has entered what it was told."""
        self._open[number := next(self._numbers)] = time.time()
        try:
            yield
        finally:
            del self._open[number]

    def judge(self) -> None:
        """Decide every case that no answer still to come can bear on."""
        settled = next(iter(self._open.values()), time.time())
        while self._cases and self._cases[0][0] < settled:
            heapq.heappop(self._cases)[-1]()
        needed = min([settled, *(start for _, _, start, _ in self._cases)])
        for stays in self._stays.values():
            stays[:] = [stay for stay in stays if stay.maybe_until >= needed]

    def file(self, span: Span, judge: Callable[[], object]) -> None:
        """Have a case judged once all that may have happened in its span is known."""
        heapq.heappush(self._cases, (span.end, next(self._numbers), span.start, judge))

    def sure(self, node_id: int, span: Span) -> list[Stay]:
        start, end = span
        return [s for s in self._stays[node_id] if s.sure_from <= start and end < s.sure_until]

    def possible(self, node_id: int, span: Span) -> list[Stay]:
        start, end = span
        return [s for s in self._stays[node_id] if s.maybe_from <= end and start <= s.maybe_until]

    def _judge_grant(self, stay: Stay) -> None:
        node = self.nodes[stay.node_id]
        stays = self.sure(node.id, moment := Span(stay.sure_from, stay.sure_from))
        taken = taken_by(stays)._replace(ports=0)
        others = (s for s in stays if (s.subject or s) != (stay.subject or stay))
        rivals = [other.owner for other in others if other.port_ids & stay.port_ids]
        is_kept, complaint = taken.within(node.limit) and not rivals, ""
        if rivals:
            complaint = f"{stay.owner} was given a port of {rivals[0]}"
        elif not is_kept:
            complaint = f"{stay.owner} took node {node.id} to {taken[:3]}, of {node.limit[:3]}"
            complaint += _listed(stays)
        self._findings.check(Promise.NO_OVERSELL, is_kept, complaint)
        before = self.possible(node.id, moment)
        was_there = any(s.member == stay.member and s.sure_from < stay.sure_from for s in before)
        if (member := stay.member) and not was_there:
            self._judge_placement(member, {member: node.id}, stay.owner, moment)

    def _judge_placement(
        self, member: Member, targets: Mapping[Member, int], owner: str, span: Span
    ) -> None:
        """A member that the gateway is taking to another node counts on both, and may be joined."""
        rule, node_id = member.rule, targets[member]
        if span.start > rule.binds_until:
            return
        seats = {(mate, targets.get(mate, at)) for mate, at in self._mates(member, self.sure, span)}
        if rule.kind == "together":
            here = {mate for mate, at in self._mates(member, self.possible, span) if at == node_id}
            seats = {(mate, at) for mate, at in seats if mate not in here}
        others = {mate.name: at for mate, at in seats}
        complaint = f"{owner} put {member.name} on node {node_id}, against {rule} with {others}"
        self._findings.check(
            Promise.RULES, rule.allows(node_id, [at for _, at in seats]), complaint
        )

    def _mates(
        self, member: Member, stays: Callable[[int, Span], list[Stay]], span: Span
    ) -> set[tuple[Member, int]]:
        """The other members of its rule, each with a node that it is on."""
        everywhere = (stay for node_id in self.nodes for stay in stays(node_id, span))
        return {
            (s.member, s.node_id) for s in everywhere if s.member and member.is_bound_to(s.member)
        }

    def _judge_refusal(self, wish: Wish, span: Span) -> None:
        verdicts = {node_id: self._surely_fits(wish, node_id, span) for node_id in wish.node_ids}
        if any(fits is not None for fits in verdicts.values()):
            roomy = [node_id for node_id, fits in verdicts.items() if fits]
            complaint = f"{wish} was refused, though it fitted on nodes {roomy} throughout"
            self._findings.check(Promise.NO_FALSE_REFUSAL, not roomy, complaint)

    def _judge_wait(self, wish: Wish, span: Span) -> None:
        """No new hold may have been given room that would have done for the order."""
        for node_id in wish.node_ids:
            for hold in self._stays[node_id]:
                granted = Span(hold.maybe_from, hold.sure_from)
                if hold.is_new_hold and span.start < granted.start and granted.end < span.end:
                    fitted = self._surely_fits(wish, node_id, granted, hold.subject)
                    complaint = f"{hold.owner} took room on node {node_id} that fitted {wish}"
                    self._findings.check(Promise.NO_ORDER_LOST, not fitted, complaint)

    def _surely_fits(self, wish: Wish, node_id: int, span: Span, *but: str) -> bool | None:
        """Whether it fitted beside all that may have been there. None if the node may be closed."""
        others = [s for s in self.possible(node_id, span) if s.subject not in (wish.owner, *but)]
        if any(stay.closes_node for stay in others):
            return None
        if member := wish.member:
            if span.end >= member.rule.binds_until:
                return None
            seats = self._mates(member, self.possible, span)
            if not member.rule.allows(node_id, [at for _, at in seats]):
                return False
        return total([wish.amounts, taken_by(others)]).within(self.nodes[node_id].limit)

    def _judge_report(self, node_id: int, taken: Amounts, span: Span) -> None:
        sure, possible = self.sure(node_id, span), self.possible(node_id, span)
        least, most = taken_by(sure)._replace(ports=0), taken_by(possible)
        is_kept = least.within(taken) and taken.within(most)
        complaint = (
            f"node {node_id} was charged {taken[:3]}, for sales of {least[:3]} to {most[:3]}"
        )
        if not is_kept:
            complaint += f" in {span}" + _listed(possible)
        self._findings.check(Promise.COUNTED_ONCE, is_kept, complaint)


def _listed(stays: Iterable[Stay]) -> str:
    return "".join(f"\n    {each}" for each in sorted(stays, key=lambda each: each.maybe_from))
