"""A scope as an integer program.

Its variables count how many of each group leave their node, and how many of each kind arrive on
each node. One more for each host says whether the goal is met there.

Order matters, since a server counts on its old node until its move is done: two full nodes cannot
swap servers. So moves are made in rounds, and an arrival can use only the room that earlier rounds
have freed. Round 0 is for holds, which are placed again at once. With as many rounds as moves that
is exact, and large. `rounds=None` is the relaxation: one round, whose arrivals may count on its own
departures. It is small, no plan can beat it, and its moves can usually be put in order.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from app.moves.planning.layout import Mover
from app.moves.planning.problem import Group, Host, Kind, Problem
from app.moves.planning.resources import Resource
from app.moves.planning.scopes import Scope
from app.moves.planning.solver import IntegerProgram, Terms, total


class Round(NamedTuple):
    departures: list[tuple[Kind, Mover]]
    arrivals: list[tuple[Kind, int]]


class _Count(NamedTuple):
    """A variable: how many leave in one round, or arrive."""

    variable: int
    round: int
    kind: Kind
    node_id: int
    most: int
    group: Group | None = None  # for a departure


class MoveProgram(IntegerProgram):
    def __init__(
        self, problem: Problem, scope: Scope, rounds: int | None, *, elastic: bool = False
    ) -> None:
        """If it is `elastic`, a node may be overfilled, by the amounts in `overflow`."""
        super().__init__()
        self._problem, self._scope, self._rounds, self._elastic = problem, scope, rounds, elastic
        self.overflow: dict[tuple[int, Resource], int] = {}
        self._hosts = {host: self.variable(1) for host in scope.hosts}
        self._leaving: dict[int, list[_Count]] = defaultdict(list)  # these two by node
        self._arriving: dict[int, list[_Count]] = defaultdict(list)
        self._add_counts()
        self._departures = [count for counts in self._leaving.values() for count in counts]
        self._arrivals = [count for counts in self._arriving.values() for count in counts]
        servers = [count for count in self._departures if count.kind.sample.is_server]
        self.moves = {count.variable: 1.0 for count in servers}
        self.disk = {
            count.variable: float(count.group.movers[0].disk) for count in servers if count.group
        }

        self._all_that_leave_arrive()
        for node_id in self._arriving:
            self._arrivals_fit(node_id)
        self._mates_stay_together()
        self._goal_is_met()

    def read(self, values: Sequence[float]) -> tuple[Host, list[Round]]:
        """The host and the moves of a solution."""
        rounds = [Round([], []) for _ in range((self._rounds or 1) + 1)]
        staying = {group: iter(group.movers) for group in self._scope.groups}
        for count in (*self._departures, *self._arrivals):
            for _ in range(round(values[count.variable])):
                if count.group:
                    rounds[count.round].departures.append((count.kind, next(staying[count.group])))
                else:
                    rounds[count.round].arrivals.append((count.kind, count.node_id))
        return max(self._hosts, key=lambda host: values[self._hosts[host]]), rounds

    def forbid(self, values: Sequence[float]) -> None:
        """Rule out one solution's moves: one of them is left out, or there are more in all."""
        alike: dict[object, list[_Count]] = defaultdict(list)
        for count in (*self._departures, *self._arrivals):
            alike[count.group or (count.kind, count.node_id)].append(count)
        escapes = []
        for counts in alike.values():
            if made := round(sum(values[count.variable] for count in counts)):
                escapes.append(fewer := self.variable(1))
                most = counts[0].most
                self.require([*_ones(counts), (fewer, most - made + 1)], most=most)
        escapes.append(more := self.variable(1))
        moves = total(self.moves, values)
        self.require([*self.moves.items(), (more, -moves - 1)], least=0)
        elsewhere = (chosen for chosen in self._hosts.values() if values[chosen] < 0.5)
        self.require(((escape, 1) for escape in (*escapes, *elsewhere)), least=1)

    def _rounds_of(self, kind: Kind) -> range:
        return range(1, (self._rounds or 1) + 1) if kind.sample.is_server else range(1)

    def _add_counts(self) -> None:
        sizes: Counter[Kind] = Counter()
        at_home: Counter[tuple[Kind, int]] = Counter()
        for group in self._scope.groups:
            kind, node_id, size = group.kind, group.node_id, len(group.movers)
            sizes[kind] += size
            at_home[kind, node_id] += size
            counts = [
                _Count(self.variable(size), each, kind, node_id, size, group)
                for each in self._rounds_of(kind)
            ]
            self._leaving[node_id] += counts
            least = size if self._problem.goal.forces(group.movers[0]) else 0
            self.require(_ones(counts), least=least, most=size)
        for kind, node_ids in self._scope.targets.items():
            for node_id in node_ids:
                if most := sizes[kind] - at_home[kind, node_id]:
                    self._arriving[node_id] += (
                        _Count(self.variable(most), each, kind, node_id, most)
                        for each in self._rounds_of(kind)
                    )

    def _all_that_leave_arrive(self) -> None:
        flows: dict[tuple[Kind, int], list[tuple[int, float]]] = defaultdict(list)
        for count in (*self._departures, *self._arrivals):
            flows[count.kind, count.round].append((count.variable, 1 if count.group else -1))
        for terms in flows.values():
            self.require(terms, least=0, most=0)

    def _arrivals_fit(self, node_id: int) -> None:
        problem, arriving = self._problem, self._arriving[node_id]
        resources = {
            each: None for count in arriving for each in problem.needs(count.kind, node_id)
        }
        for resource in resources:
            if (free := problem.free(node_id, resource)) == math.inf:
                continue
            for this in sorted({count.round for count in arriving}):
                freed_by = this if self._rounds is None else this - 1
                terms = [
                    *self._taken(node_id, resource, this),
                    *self._freed(node_id, resource, freed_by),
                ]
                if free < 0:  # A node may stay over its limit, but then takes nothing more.
                    terms.append((self._any_arrives(node_id, resource, this), -free))
                self.require([*terms, *self._overflowing(node_id, resource)], most=max(free, 0))

    def _any_arrives(self, node_id: int, resource: Resource, in_round: int) -> int:
        """A new variable that is 1 if anything that needs the resource arrives."""
        used = self.variable(1)
        for count in self._arriving[node_id]:
            if count.round == in_round and resource in self._problem.needs(count.kind, node_id):
                self.require([(count.variable, 1), (used, -count.most)], most=0)
        return used

    def _taken(self, node_id: int, resource: Resource, by_round: float = math.inf) -> Terms:
        for count in self._arriving.get(node_id, ()):
            if count.round <= by_round and (
                need := self._problem.needs(count.kind, node_id).get(resource)
            ):
                yield count.variable, need

    def _freed(self, node_id: int, resource: Resource, by_round: float = math.inf) -> Terms:
        for count in self._leaving.get(node_id, ()):
            if count.round <= by_round and count.group and resource in count.group.frees:
                yield count.variable, -count.group.frees[resource]

    def _overflowing(self, node_id: int, resource: Resource) -> Terms:
        if self._elastic:
            if (node_id, resource) not in self.overflow:
                self.overflow[node_id, resource] = self.variable(math.inf, whole=False)
            yield self.overflow[node_id, resource], -1

    def _mates_stay_together(self) -> None:
        """Those that a strict rule keeps on one node arrive on the same nodes, or all stay."""
        book = self._problem.layout.book
        bundles: dict[tuple[frozenset[str], int], list[Kind]] = defaultdict(list)
        for group in self._scope.groups:
            if (member := group.kind.sample.member) and book.binds(member):
                bundles[book.group(member).members, group.node_id].append(group.kind)
        pairs = [pair for kinds in bundles.values() for pair in pairwise(kinds)]
        for arriving in self._arriving.values() if pairs else ():
            by_kind: dict[Kind, list[_Count]] = defaultdict(list)
            for count in arriving:
                by_kind[count.kind].append(count)
            for one, other in pairs:
                self.require([*_ones(by_kind[one]), *_ones(by_kind[other], -1)], least=0, most=0)

    def _goal_is_met(self) -> None:
        self.require(((chosen, 1) for chosen in self._hosts.values()), least=1, most=1)
        for host, chosen in self._hosts.items():
            self._room_is_made(host, chosen)
            self._only_the_host_sheds(host, chosen)
        if self._problem.growing:
            self._growing_server_ends_on_the_host()
        if not self._elastic:  # These follow from the rest, but spare the solver much searching.
            extra = 1 if self._scope.helpers else 0
            fewest = ((chosen, -host.fewest - extra) for host, chosen in self._hosts.items())
            self.require([*self.moves.items(), *fewest], least=0)
            for host, chosen in self._hosts.items():
                self.require(
                    [*_ones(self._leaving[host.node.id]), (chosen, -host.departures)], least=0
                )

    def _room_is_made(self, host: Host, chosen: int) -> None:
        node_id = host.node.id
        for resource, short in host.short.items():
            if short == -math.inf:
                continue
            spare = max(self._problem.free(node_id, resource), 0)
            freed = [*self._freed(node_id, resource), *self._overflowing(node_id, resource)]
            # Unless it is chosen, this asks no more than that its arrivals fit.
            self.require(
                [*self._taken(node_id, resource), *freed, (chosen, short + spare)], most=spare
            )
            if short > 0:
                self.require([*freed, (chosen, short)], most=0)

    def _only_the_host_sheds(self, host: Host, chosen: int) -> None:
        server, node_id = self._problem.growing, host.node.id
        if node_id not in self._scope.helpers and not (server and server.node_id == node_id):
            for count in self._leaving[node_id]:
                self.require([(count.variable, 1), (chosen, -count.most)], most=0)

    def _growing_server_ends_on_the_host(self) -> None:
        server = self._problem.growing
        chosen = {host.node.id: variable for host, variable in self._hosts.items()}
        for node_id in {*self._arriving, *chosen} - {server and server.node_id}:
            arrives = [
                each for each in self._arriving.get(node_id, ()) if each.kind.sample == server
            ]
            is_host = [(chosen[node_id], -1)] if node_id in chosen else []
            self.require([*_ones(arrives), *is_host], least=0, most=0)


def _ones(counts: Sequence[_Count], sign: int = 1) -> Iterator[tuple[int, float]]:
    return ((count.variable, sign) for count in counts)
