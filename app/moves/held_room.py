"""The claims of an open plan: on each node, the most that the rest of the plan ever adds to it.

A server that arrives after another has left takes that one's room, which is not for sale anyway.
Claiming it again would show the node as overfull, and keep more from buyers than the plan needs.
So the remaining moves are walked in order, and each arrival claims only what takes its node above
the highest point so far. The rest is its claim's `credit`. The claims are worked out again in the
transaction in which a server leaves, so its room passes to the plan without ever being for sale.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from app.moves.model import MovePlan
from app.moves.planning.goals import Grow
from app.moves.planning.layout import NOWHERE, Layout, Mover, Step, same_numbers
from app.moves.snapshot import Resident, fleet_without
from app.placement.ports import Allocation
from app.placement.sizes import Size
from app.reservations.claims import Claim, PresentSize, larger, subject_of_server
from app.reservations.location_view import LocationView

Residents = Mapping[int, Resident]


def growth_of(plan: MovePlan, residents: Residents) -> Grow | None:
    if upgrade := plan.goal.upgrade:
        server, mover, _ = residents[upgrade.server_id]
        return Grow(mover, upgrade.totals(server.size))
    return None


def with_free_ports(plan: MovePlan, view: LocationView, residents: Residents) -> MovePlan:
    """The plan, with other ports wherever its own are taken, deleted or now too few."""
    layout = Layout(fleet_without(view, plan.owners))
    moves = list(plan.moves)
    for index, move in enumerate(moves):
        if not move.is_pending:
            continue
        server, mover, _ = residents[move.server_id]
        step = Step(mover, move.to_node_id, move.allocations)
        if server.moving_to == move.to_node_id:  # It has its ports, and the transfer claims them.
            layout = layout.left_by(mover)
            continue
        others = [each for each in plan.pending if each is not move]
        theirs = [
            p for each in others if each.to_node_id == move.to_node_id for p in each.allocations
        ]
        moves[index] = replace(move, allocations=_ports_for(layout, step, theirs))
        layout = layout.after(step._replace(allocations=moves[index].allocations))
    if plan.order:
        step = Step(Mover("order", NOWHERE, plan.order), plan.host_id, plan.order_allocations)
        plan = replace(plan, order_allocations=_ports_for(layout, step, []))
    return replace(plan, moves=tuple(moves))


def has_its_ports(layout: Layout, step: Step) -> bool:
    pool, request = layout.node(step.to_node_id).ports, step.mover.request.ports
    alone = request.dedicated_ip_of(step.allocations)
    enough = len(step.allocations) == request.count
    return enough and pool.offers(step.allocations) and (not alone or pool.is_unused(alone))


def _ports_for(layout: Layout, step: Step, theirs: list[Allocation]) -> tuple[Allocation, ...]:
    if has_its_ports(layout, step):
        return step.allocations
    pool, request = (
        layout.node(step.to_node_id).ports.holding(theirs, None),
        step.mover.request.ports,
    )
    return pool.pick(request, same_numbers(pool, request, step.mover.allocations)) or ()


def claims_of(plan: MovePlan, view: LocationView, residents: Residents) -> Iterator[Claim]:
    layout, growth = Layout(view.fleet), growth_of(plan, residents)
    slack: dict[int, Size] = defaultdict(Size)  # how far each node is below its highest point

    def credit_for(node_id: int, charge: Size) -> Size:
        credit = Size(*map(min, slack[node_id], charge))
        slack[node_id] = slack[node_id].beyond(credit)
        return credit

    def claim(owner: str, step: Step, credit: Size) -> Claim:
        mover, _, ports = step
        return Claim(
            owner,
            plan.location_id,
            step.to_node_id,
            mover.request_on(layout.node(step.to_node_id)).size,
            ports,
            mover.request.ports.dedicated_ip_of(ports),
            plan.expires_at,
            credit=credit,
        )

    claims: dict[int, Claim] = {}
    for move in plan.pending:
        mover, target = residents[move.server_id].mover, layout.node(move.to_node_id)
        credit = credit_for(target.id, mover.charge(target))
        step = Step(mover, target.id, move.allocations)
        claims[move.server_id] = claim(plan.owner_for(move), step, credit)._replace(
            subject=subject_of_server(move.server_id), server_id=move.server_id
        )
        freed = mover.charge(layout.node(mover.node_id), mover.limits)
        slack[mover.node_id] = slack[mover.node_id].plus(freed)

    if plan.order:
        order = Mover("order", NOWHERE, plan.order)
        credit = credit_for(plan.host_id, order.charge(layout.node(plan.host_id)))
        yield claim(plan.id, Step(order, plan.host_id, plan.order_allocations), credit)
    elif growth is None:
        yield Claim(
            plan.id, plan.location_id, plan.host_id, expires_at=plan.expires_at, closes=True
        )
    else:
        server = residents[int(growth.server.id)].server
        arrival = claims.pop(server.id, None)
        node = layout.node(arrival.node_id if arrival else server.node_id)
        totals = larger(node.policy, growth.server.request.size, growth.totals)
        credit = credit_for(node.id, growth.increase(node))
        if arrival:  # One claim has both, since two for one server would overlap.
            size = growth.server.charge(node, totals)
            yield arrival._replace(size=size, credit=arrival.credit.plus(credit))
        else:
            yield Claim(
                plan.id,
                plan.location_id,
                node.id,
                totals,
                expires_at=plan.expires_at,
                grows_from=PresentSize.of(server),
                subject=subject_of_server(server.id),
                server_id=server.id,
                credit=credit,
            )
    yield from claims.values()
