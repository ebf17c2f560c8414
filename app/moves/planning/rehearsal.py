"""Trying moves out, one after another, through the filter of a sale.

The solver's figures are sums. A rehearsal puts its moves in order, picks their ports, and has the
last word: the plan that is shown has passed one, and passes another under the lock.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from app.moves.planning.goals import Goal
from app.moves.planning.layout import Layout, Mover, Step, same_numbers
from app.moves.planning.program import Round
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.ports import Allocation


def rehearse(layout: Layout, steps: Sequence[Step], goal: Goal, host_id: int) -> list[Step] | None:
    """The steps with their ports, if each fits when it is made, and they meet the goal."""
    for keeps_numbers in (True, False):  # Keeping a number may take the port that another needs.
        made, now = [], layout
        for index, step in enumerate(steps):
            if not now.admits(step.mover, step.to_node_id):
                break
            ports = _ports_for(now, steps, index, keeps_numbers)
            made.append(step._replace(allocations=ports))
            now = now.after(made[-1])
        else:
            if goal.is_met(now, host_id) and all(_keeps_the_rules(layout, now, s) for s in made):
                return made
    return None


def in_order(layout: Layout, rounds: Iterable[Round]) -> list[Step] | None:
    """Match departures with arrivals, each time making a move that fits. None if that sticks."""
    steps = []
    for departures, arrivals in rounds:
        departures, arrivals = list(departures), list(arrivals)
        while arrivals:
            awaited = Counter(node_id for _, node_id in arrivals)
            departures.sort(key=lambda each: -awaited[each[1].node_id])
            possible = (
                (kind, mover, node_id)
                for kind, mover in departures
                for wanted, node_id in arrivals
                if wanted is kind and node_id != mover.node_id and layout.admits(mover, node_id)
            )
            if (found := next(possible, None)) is None:
                return None
            kind, mover, node_id = found
            departures.remove((kind, mover))
            arrivals.remove((kind, node_id))
            ports = layout.node(node_id).ports.pick(mover.request.ports)
            steps.append(Step(mover, node_id, ports or ()))
            layout = layout.after(steps[-1])
    return steps


def as_sales_would(layout: Layout, steps: Sequence[Step], host_id: int) -> list[Step]:
    """Send each mover that has a choice to the node that a sale would pick.

    The solver knows only what fits, and would as soon fill a failing node as a healthy one.
    """
    crowded = layout
    for step in steps:
        crowded = crowded.arrived(step)
    better = []
    for step in steps:
        mover, planned = step.mover, crowded.node(step.to_node_id)
        if step.to_node_id != host_id and not layout.mates(mover):
            request = mover.request_on(planned)
            fleet = crowded.fleet.releasing(planned.id, planned.usage(request, step.allocations))
            avoid = host_id, mover.node_id
            choice = FilterResult(fleet, request, crowded.constraints(mover), avoid=avoid)
            if choice.fits:
                best = place(choice)
                step = Step(mover, best.node_id, best.allocations)
                crowded = Layout(fleet, crowded.book, crowded.member_nodes).arrived(step)
        better.append(step)
    return better


def _ports_for(
    layout: Layout, steps: Sequence[Step], index: int, keeps_numbers: bool
) -> tuple[Allocation, ...]:
    """Choose a step's ports: its own numbers if they are free, and else none of a later arrival's.

    Ports that an earlier step frees come last, since they would make this one wait for that one.
    """
    mover, node_id, _ = steps[index]
    pool, request = layout.node(node_id).ports, mover.request.ports
    if not keeps_numbers:
        return pool.pick(request) or ()
    left = (step.mover for step in steps[:index] if step.mover.node_id == node_id)
    free_now = pool.holding([port for each in left for port in each.allocations], None)

    def own(mover: Mover) -> tuple[Allocation, ...]:
        return same_numbers(free_now, mover.request.ports, mover.allocations)

    keep, later = own(mover), (step for step in steps[index + 1 :] if step.to_node_id == node_id)
    unwanted = free_now.holding(
        [p for step in later for p in own(step.mover) if p not in keep], None
    )
    return next(filter(None, (each.pick(request, keep) for each in (unwanted, free_now, pool))), ())


def _keeps_the_rules(before: Layout, after: Layout, step: Step) -> bool:
    mover, book = step.mover, after.book
    left_with = (m for m in before.mates(mover) if before.member_nodes.get(m) == mover.node_id)
    stay_together = all(after.member_nodes[mate] == step.to_node_id for mate in left_with)
    return stay_together and book.constraints(mover.member, after.member_nodes).permits(
        step.to_node_id
    )
