"""Saying why a goal cannot be met: what is short, and by how much."""

import math
from collections import Counter
from collections.abc import Iterable

from app.errors import NoCapacity
from app.moves.planning.goals import Fit, Vacate
from app.moves.planning.layout import Mover
from app.moves.planning.problem import Problem
from app.moves.planning.program import MoveProgram
from app.moves.planning.scopes import scope_of
from app.placement.sizes import RESOURCES, UNITS
from app.placement.wording import count, listed

SECONDS = 1.0  # Any answer is true, and only the smallest takes long to prove.
MOST_HOSTS, MOST_NAMED = 6, 3

_OBSTACLES = {
    "labels": "the nodes' labels do not suit it",
    "rules": "a strict rule is in the way",
}


def name_of(mover: Mover) -> str:
    return f"{'server' if mover.is_server else 'the hold'} {mover.id}"


def require_possible(problem: Problem, movers: Iterable[Mover]) -> None:
    """Refuse a goal that no amount of room would allow."""
    open_nodes = problem.roomiest()
    if isinstance(problem.goal, Fit) and not problem.hosts:
        order = problem.kind_of(problem.goal.order)
        raise NoCapacity(
            "No node could take it, however empty: each is closed to sales, or its labels, "
            "a strict rule or a filter turn it away.",
            limited_by=sorted({cause for each in open_nodes for cause in order.obstacles_on(each)}),
            short={},
        )
    for mover in filter(problem.goal.forces, movers):
        if (group := problem.group_of(mover)) is None:
            _refuse(mover, "a strict rule ties it to a server that cannot move", ["rules"])
        elif not open_nodes:
            _refuse(mover, "no other node of the location is open for sales", [])
        elif all(found := [group.kind.obstacles_on(node_id) for node_id in open_nodes]):
            causes = sorted({cause for each in found for cause in each})
            _refuse(mover, "; ".join(map(_obstacle, causes)), causes)


def _obstacle(reason: str) -> str:
    return _OBSTACLES.get(reason, f"the filter {reason} turns it away")


def _refuse(mover: Mover, why: str, limited_by: list[str]) -> None:
    raise NoCapacity(f"No node can take {name_of(mover)}: {why}.", limited_by=limited_by, short={})


def shortage(problem: Problem, *, is_certain: bool) -> NoCapacity:
    """Name the least that the nodes lack for direct moves to meet the goal."""
    verdict = "No moves can meet this goal" if is_certain else "No moves were found for this goal"
    lacking = _least_overflow(problem)
    if not lacking:
        why = "the servers' ports or rules are in the way"
        return NoCapacity(f"{verdict}: {why}.", limited_by=["ports", "rules"], short={})
    short: Counter[str] = Counter()
    for (_, name), amount in lacking.items():
        short[name] += amount
    amounts = listed(_worded(name, lack) for name, lack in short.items())
    nodes = [problem.layout.node(each).mirrored.name for each in sorted({n for n, _ in lacking})]
    where = listed(nodes) if len(nodes) <= MOST_NAMED else f"{len(nodes)} nodes"
    return NoCapacity(
        f"{verdict}. It is short of {amounts}, on {where}.",
        limited_by=list(short),
        short=dict(short),
    )


def _worded(name: str, lack: int) -> str:
    if name in RESOURCES:
        return f"{lack} {UNITS[name]} of {name}"
    places = {"max_servers": " under max_servers", "rules": " that a strict rule allows"}
    return count(lack, "place") + places[name] if name in places else count(lack, "suitable port")


def _least_overflow(problem: Problem) -> dict[tuple[int, str], int]:
    """By node and resource."""
    hosts = sorted(problem.hosts, key=lambda host: sum(max(0, n) for n in host.short.values()))
    scope = scope_of(problem, hosts[:MOST_HOSTS], anywhere=isinstance(problem.goal, Vacate))
    program = MoveProgram(problem, scope, rounds=2, elastic=True)
    # Each resource is weighed by the most that one server or the goal needs of it.
    amounts = [host.wants for host in scope.hosts]
    amounts += (problem.needs(kind, nodes[0]) for kind, nodes in scope.targets.items() if nodes)
    costs = {
        variable: 1 / max(1, *(each.get(resource, 0) for each in amounts))
        for (_, resource), variable in program.overflow.items()
    }
    values = program.minimise(costs, SECONDS).values
    lacking: dict[tuple[int, str], int] = {}
    for (node_id, resource), variable in program.overflow.items() if values else ():
        if values and (lack := math.ceil(values[variable] - 1e-3)) > 0:
            key = node_id, resource.name
            lacking[key] = max(lack, lacking.get(key, 0))
    return lacking
