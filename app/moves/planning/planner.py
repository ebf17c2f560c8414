"""Finding the fewest moves that meet a goal, and among those the ones that copy the least disk.

Each scope is solved as a relaxation first. If its best moves cannot be put in order, it is solved
again in more and more rounds. Moves that fail their rehearsal even then, which takes particular
ports or a plug-in, are ruled out one solution at a time. The search ends once nothing that is left
could have fewer moves, and only then is the plan called proven.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.errors import PlanningTimedOut
from app.moves.planning.goals import Goal
from app.moves.planning.layout import Layout, Mover, Step
from app.moves.planning.problem import Host, Problem
from app.moves.planning.program import MoveProgram
from app.moves.planning.rehearsal import as_sales_would, in_order, rehearse
from app.moves.planning.scopes import Scope, chain_scopes, direct_scopes
from app.moves.planning.shortage import require_possible, shortage
from app.moves.planning.solver import total

MOST_RULED_OUT = 30  # solutions of one program


class TimeLimit(NamedTuple):
    """In seconds."""

    in_all: float = 15.0
    for_ties: float = 0.75  # of that, to look for less disk among plans of as many moves


@dataclass(frozen=True, slots=True)
class Solution:
    steps: list[Step]  # in order
    host_id: int  # the node that is emptied, or on which the room is made
    proven_fewest: bool


class _Cost(NamedTuple):
    moves: float = math.inf
    disk: float = math.inf


def plan(layout: Layout, movers: Sequence[Mover], goal: Goal, limit: TimeLimit) -> Solution:
    """Raises `NoCapacity` if the goal cannot be met, and `PlanningTimedOut` if that is unknown."""
    deadline = time.monotonic() + limit.in_all
    problem = Problem(layout, movers, goal)
    require_possible(problem, movers)
    search = _Search(problem, deadline, limit.for_ties)
    proven = search.run()
    if search.found:
        steps, host_id = search.found
        preferred = rehearse(layout, as_sales_would(layout, steps, host_id), goal, host_id)
        return Solution(preferred or steps, host_id, proven)
    if not proven and search.seconds_left <= 0:
        raise PlanningTimedOut(
            f"No plan was found in {limit.in_all:g} seconds, though there may be one. "
            "Free some room in the location, and ask again.",
            retry_after=60,
        )
    raise shortage(problem, is_certain=proven)


class _Search:
    def __init__(self, problem: Problem, deadline: float, for_ties: float) -> None:
        self._problem, self._deadline, self._for_ties = problem, deadline, for_ties
        self._ties_end = math.inf
        self._best = _Cost()
        self.found: tuple[list[Step], int] | None = None

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _seconds_for(self, moves: float) -> float:
        """The time that is left for finding a plan of this many moves."""
        if moves < self._best.moves:
            return self.seconds_left
        is_tie = moves == self._best.moves and self._best.disk > 0
        return min(self._deadline, self._ties_end) - time.monotonic() if is_tie else 0

    @property
    def _most_moves(self) -> float:
        """That a plan may have, and still be worth finding."""
        return self._best.moves - (self._seconds_for(self._best.moves) <= 0)

    def run(self) -> bool:
        """Search, and return whether it is proven that no plan has fewer moves."""
        problem = self._problem
        hosts = [host for host in problem.hosts if host.fewest < math.inf]
        if not hosts or any(not host.fewest and self._is_met_on(host) for host in hosts):
            return True
        # The fewest moves that a plan of each sort could have.
        direct, chains = math.inf, hosts[0].fewest + 1
        for scope in direct_scopes(problem, hosts):
            direct = min(direct, self._search(scope, scope.hosts[0].fewest))
            if self._seconds_for(scope.hosts[-1].fewest) <= 0:
                direct = min(direct, scope.hosts[-1].fewest)
                break
        hosts = [host for host in hosts if self._seconds_for(host.fewest + 1) > 0]
        for scope in chain_scopes(problem, hosts) if hosts else ():
            fewest = self._search(scope, chains)
            if scope.is_whole:
                chains = fewest
            elif self._seconds_for(chains) <= 0:
                break
        return self._best.moves <= min(direct, chains)

    def _is_met_on(self, host: Host) -> bool:
        problem = self._problem
        holds = (group.movers[0] for group in problem.groups[host.node.id])
        return not any(map(problem.goal.forces, holds)) and self._offer([], host)

    def _search(self, scope: Scope, fewest: float) -> float:
        """Look for the scope's best plan, and return the fewest moves that any of them can have."""
        if self._seconds_for(fewest) <= 0:
            return fewest
        bound = self._solve(scope, None, fewest)
        servers, rounds = (
            sum(len(group.movers) for group in scope.groups if scope.targets[group.kind]),
            1,
        )
        while self._best > bound and self._seconds_for(bound.moves) > 0:
            rounds *= 2
            if rounds >= (enough := min(self._most_moves, servers)):  # One round for each move.
                return self._solve(scope, max(1, int(enough)), bound.moves).moves
            self._solve(scope, rounds, bound.moves)
        return bound.moves

    def _solve(self, scope: Scope, rounds: int | None, fewest: float) -> _Cost:
        """Offer a program's best solution that works. Returns a cost that none of them beats."""
        costs: list[_Cost] = []
        failed: list[list[float]] = []
        while len(failed) < (MOST_RULED_OUT if rounds else 1):
            program = MoveProgram(self._problem, scope, rounds)
            for values in failed:
                program.forbid(values)
            cost, best = self._optimise(program, fewest)
            costs.append(cost)
            if best is None or self._try(program, best):
                break
            failed.append(best)
        return costs[0]

    def _optimise(self, program: MoveProgram, fewest: float) -> tuple[_Cost, list[float] | None]:
        """The fewest moves, and then the least disk. Also returns a cost that nothing beats."""
        program.require(program.moves.items(), least=fewest, most=self._most_moves)
        values, is_final = program.minimise(program.moves, self._seconds_for(fewest))
        if values is None or not is_final:
            return _Cost() if is_final else _Cost(fewest, 0), values
        moves = total(program.moves, values)
        if len(set(program.disk.values())) > 1:
            self._try(program, values)  # It may work where the one with less disk does not.
            program.require(program.moves.items(), most=moves)
            seconds = min(self._seconds_for(moves), self._for_ties)
            values = program.minimise(program.disk, seconds, values).values or values
        return _Cost(moves, total(program.disk, values)), values

    def _try(self, program: MoveProgram, values: list[float]) -> bool:
        host, rounds = program.read(values)
        steps = in_order(self._problem.layout, rounds)
        return steps is not None and self._offer(steps, host)

    def _offer(self, steps: list[Step], host: Host) -> bool:
        """Keep these steps if they are the best so far. Returns whether they work."""
        made = rehearse(self._problem.layout, steps, self._problem.goal, host.node.id)
        if made is None:
            return False
        servers = [step.mover for step in made if step.mover.is_server]
        cost = _Cost(len(servers), sum(server.disk for server in servers))
        if cost.moves < self._best.moves:
            self._ties_end = time.monotonic() + self._for_ties
        if cost < self._best:
            self._best, self.found = cost, (made, host.node.id)
        return True
