"""The parts of a fleet that the solver is given, one at a time.

Most goals need only direct moves: off the node that the goal is about, and into room that is free
already. A chain, in which a second node first sheds servers of its own, costs at least one move
more, and takes a far larger program. So direct moves come first, and then chains through more and
more nodes, for as long as the program stays within `MOST_VARIABLES`, which bounds its memory.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from app.moves.planning.problem import ROUNDING, Group, Host, Kind, Problem
from app.moves.planning.resources import Resource

MOST_VARIABLES = 20_000
DIRECT_VARIABLES = 1_500  # after which direct moves off further nodes go in another program
FIRST_WIDTH, WIDENING = 6, 4


@dataclass(frozen=True)
class Scope:
    hosts: Sequence[Host]
    groups: Sequence[Group]  # the servers that may move
    targets: dict[Kind, list[int]]  # and the nodes that they may move to
    helpers: Collection[int] = ()  # the nodes that may shed servers without being the host
    is_whole: bool = False  # whether it has every chain that is still worth finding

    @property
    def variables(self) -> int:
        return len(self.groups) + sum(map(len, self.targets.values()))


def direct_scopes(problem: Problem, hosts: Sequence[Host]) -> Iterator[Scope]:
    """Direct moves for each host, the most promising first, a few hosts to a scope."""
    start = 0
    while start < len(hosts):
        count = 1
        scope = scope_of(problem, hosts[start : start + count])
        while start + count < len(hosts) and scope.variables < DIRECT_VARIABLES // 2:
            count *= 2
            scope = scope_of(problem, hosts[start : start + count])
        yield scope
        start += count


def chain_scopes(problem: Problem, hosts: Sequence[Host]) -> Iterator[Scope]:
    """Chains through the roomiest nodes, and then through more of them."""
    roomiest, width = problem.roomiest(), FIRST_WIDTH
    while True:
        chosen = hosts[:width]
        helpers = {*roomiest[:width], *(host.node.id for host in chosen if host.node.sellable)}
        is_whole = width >= max(len(hosts), len(roomiest))
        scope = scope_of(problem, chosen, helpers, is_whole=is_whole)
        if scope.variables > MOST_VARIABLES:
            return
        yield _without_deadlocks(problem, scope)
        if is_whole:
            return
        width *= WIDENING


def _without_deadlocks(problem: Problem, scope: Scope) -> Scope:
    """Leave out the moves that no series of others could make room for, as among full nodes."""
    freed: dict[tuple[int, Resource], float] = defaultdict(float)

    def could_fit(kind: Kind, node_id: int) -> bool:
        return all(
            amount - ROUNDING <= problem.free(node_id, resource) + freed[node_id, resource]
            for resource, amount in problem.needs(kind, node_id).items()
        )

    stuck = list(scope.groups)
    while True:
        targets = {
            kind: [node_id for node_id in node_ids if could_fit(kind, node_id)]
            for kind, node_ids in scope.targets.items()
        }
        mobile = {each for each in stuck if any(n != each.node_id for n in targets[each.kind])}
        if not mobile:
            return replace(scope, targets=targets)
        stuck = [group for group in stuck if group not in mobile]
        for group in mobile:
            for resource, amount in group.frees.items():
                freed[group.node_id, resource] += amount * len(group.movers)


def scope_of(
    problem: Problem,
    hosts: Sequence[Host],
    helpers: Collection[int] = (),
    *,
    is_whole: bool = False,
    anywhere: bool = False,
) -> Scope:
    """With `anywhere`, a server may also go to a node that has no room for it."""
    sources = {*helpers, *(host.node.id for host in hosts)}
    groups = [group for node_id in sorted(sources) for group in problem.groups[node_id]]
    shedding, travelling = set(helpers), set()
    if server := problem.growing:  # It and its mates may join any host, and so leave room behind.
        members = {server.member, *problem.layout.mates(server)} - {None}
        own = [
            group
            for group in problem.groups[server.node_id]
            if server in group.movers or group.kind.sample.member in members
        ]
        groups += (group for group in own if group not in groups)
        shedding.add(server.node_id)
        travelling = {group.kind for group in own}

    targets: dict[Kind, list[int]] = {}
    room = MOST_VARIABLES
    open_nodes = problem.roomiest()
    for kind in dict.fromkeys(group.kind for group in groups):
        sheds = shedding | sources if kind in travelling else shedding
        targets[kind] = [
            node_id
            for node_id in open_nodes
            if (anywhere or node_id in sheds or problem.fits_now(kind, node_id))
            and not kind.obstacles_on(node_id)
        ]
        if (room := room - len(targets[kind])) < 0 and helpers:
            break  # It is too large already, and will not be used.
    return Scope(hosts, groups, targets, helpers, is_whole)
