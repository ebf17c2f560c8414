"""Who took what on which node, and when.

A change happens somewhere between a request and its answer, so each stay has two spans: when it
*surely* took its room, and when it *may* have. Roost has oversold only if the sure stays do not
fit, and has refused falsely only if there was room beside all the possible ones.
"""

import heapq
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from benchmarks.soak.ledger.findings import Findings, Promise

NEVER = math.inf
NEARLY_FULL = 0.9  # of a location's memory


class Amounts(NamedTuple):
    memory: int = 0
    cpu: int = 0
    disk: int = 0
    ports: int = 0

    def within(self, other: "Amounts") -> bool:
        return all(mine <= theirs for mine, theirs in zip(self, other, strict=True))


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

    def end(self, during: Span) -> None:
        self.sure_until = min(self.sure_until, during.start)
        self.maybe_until = min(self.maybe_until, during.end)


def taken_by(stays: Iterable[Stay]) -> Amounts:
    largest: dict[object, Amounts] = {}
    for stay in stays:
        key = stay.subject or stay
        largest[key] = Amounts(*map(max, largest.get(key, NOTHING), stay.amounts))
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
            self._file(Span(stay.sure_from, stay.sure_from), lambda: self._judge_grant(stay))
        return stay

    def refused(self, wanted: Amounts, node_ids: Collection[int], owner: str, span: Span) -> None:
        self._file(span, lambda: self._judge_refusal(wanted, node_ids, owner, span))

    def waited(self, wanted: Amounts, node_ids: Collection[int], owner: str, span: Span) -> None:
        """A paid order was surely in line throughout this span."""
        self._file(span, lambda: self._judge_wait(wanted, node_ids, owner, span))

    def reported(self, node_id: int, taken: Amounts, span: Span) -> None:
        """Roost said that servers and holds together take this much. Ports are left out."""
        self._file(span, lambda: self._judge_report(node_id, taken, span))

    def written(self, location: str, at: float) -> None:
        def judge() -> None:
            self.writes_nearly_full += self.fullness(location, at) >= NEARLY_FULL

        self._file(Span(at, at), judge)

    def memory_left(self, node_id: int, at: float) -> int:
        stays = self._sure(node_id, Span(at, at))
        return self.nodes[node_id].limit.memory - taken_by(stays).memory

    def fullness(self, location: str, at: float) -> float:
        node_ids = self.nodes_in(location)
        left = sum(self.memory_left(node_id, at) for node_id in node_ids)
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

    def _file(self, span: Span, judge: Callable[[], object]) -> None:
        heapq.heappush(self._cases, (span.end, next(self._numbers), span.start, judge))

    def _sure(self, node_id: int, span: Span) -> list[Stay]:
        start, end = span
        return [s for s in self._stays[node_id] if s.sure_from <= start and end < s.sure_until]

    def _possible(self, node_id: int, span: Span) -> list[Stay]:
        start, end = span
        return [s for s in self._stays[node_id] if s.maybe_from <= end and start <= s.maybe_until]

    def _judge_grant(self, stay: Stay) -> None:
        node = self.nodes[stay.node_id]
        stays = self._sure(node.id, Span(stay.sure_from, stay.sure_from))
        taken = taken_by(stays)._replace(ports=0)
        others = (s for s in stays if (s.subject or s) != (stay.subject or stay))
        rivals = [other.owner for other in others if other.port_ids & stay.port_ids]
        self._findings.check(
            Promise.NO_OVERSELL,
            taken.within(node.limit) and not rivals,
            f"{stay.owner} was given a port of {rivals[0]}"
            if rivals
            else f"{stay.owner} took node {node.id} to {taken[:3]}, of {node.limit[:3]}",
        )

    def _judge_refusal(
        self, wanted: Amounts, node_ids: Collection[int], owner: str, span: Span
    ) -> None:
        verdicts = {
            node_id: self._surely_fits(wanted, node_id, span, owner) for node_id in node_ids
        }
        if any(fits is not None for fits in verdicts.values()):
            roomy = [node_id for node_id, fits in verdicts.items() if fits]
            complaint = f"{owner} was refused {wanted}, which fitted on nodes {roomy} throughout"
            self._findings.check(Promise.NO_FALSE_REFUSAL, not roomy, complaint)

    def _judge_wait(
        self, wanted: Amounts, node_ids: Collection[int], owner: str, span: Span
    ) -> None:
        """No new hold may have been given room that would have done for the order."""
        for node_id in node_ids:
            for hold in self._stays[node_id]:
                granted = Span(hold.maybe_from, hold.sure_from)
                if hold.is_new_hold and span.start < granted.start and granted.end < span.end:
                    fitted = self._surely_fits(wanted, node_id, granted, owner, hold.subject)
                    complaint = f"{hold.owner} took room on node {node_id} that fitted {owner}"
                    self._findings.check(Promise.NO_ORDER_LOST, not fitted, complaint)

    def _surely_fits(self, wanted: Amounts, node_id: int, span: Span, *but: str) -> bool | None:
        """Whether it fitted beside all that may have been there. None if the node may be closed."""
        others = [stay for stay in self._possible(node_id, span) if stay.subject not in but]
        if any(stay.closes_node for stay in others):
            return None
        return total([wanted, taken_by(others)]).within(self.nodes[node_id].limit)

    def _judge_report(self, node_id: int, taken: Amounts, span: Span) -> None:
        least = taken_by(self._sure(node_id, span))._replace(ports=0)
        most = taken_by(self._possible(node_id, span))
        self._findings.check(
            Promise.COUNTED_ONCE,
            least.within(taken) and taken.within(most),
            f"node {node_id} was charged {taken[:3]}, for sales of {least[:3]} to {most[:3]}",
        )
