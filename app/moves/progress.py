"""Where a plan stands: which moves can be made now, why the others wait, and what to do next.

It is worked out whenever a plan is read, since a hold that lapses can make a move ready without
any write.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.moves.held_room import has_its_ports
from app.moves.model import Move, MovePlan, MoveStatus, PlanStatus
from app.moves.planning.layout import Layout, Step
from app.moves.proposals import is_transferable
from app.moves.snapshot import Resident, Snapshot
from app.panel.pages import PanelPages
from app.placement.wording import amount, amount_of, count, listed

TRANSFER_WARNING = (
    "A transfer stops the server, changes its address, and does not start it again. "
    "Tell each customer first, and start the server afterwards."
)
REOPENING_WARNING = (
    "The node is sold again as soon as it is empty. To keep it closed, drain it or put it in "
    "maintenance."
)
_PLAN_AGAIN = "Cancel this plan and make a new one."


class MoveState(NamedTuple):
    move: Move
    status: MoveStatus
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    plan: MovePlan
    moves: list[MoveState]
    next_step: str
    is_stuck: bool  # It is open, and nothing that staff could do in it would take it further.
    reopens: bool  # whether the emptied node will be sold again when the plan is done
    location_name: str
    node_names: dict[int, str]
    panel: PanelPages

    def name_of(self, node_id: int) -> str:
        return self.node_names.get(node_id, f"node {node_id}")

    def warnings(self, *, will_drain: bool = False) -> list[str]:
        applying = {
            TRANSFER_WARNING: self.plan.is_open and self.plan.pending,
            REOPENING_WARNING: self.reopens and not will_drain,
        }
        return [warning for warning, applies in applying.items() if applies]

    @property
    def tally(self) -> str:
        """As in "2 of 5". A move that was dropped is no longer counted."""
        statuses = [state.status for state in self.moves if state.status is not MoveStatus.DROPPED]
        return f"{statuses.count(MoveStatus.DONE)} of {len(statuses)}"

    @property
    def title(self) -> str:
        goal = self.plan.goal
        if goal.make_room:
            return f"Make room for {amount(goal.make_room.memory)} in {self.location_name}"
        if goal.upgrade:
            return f"Fit the upgrade of server {goal.upgrade.server_id}"
        return f"Empty {self.name_of(self.plan.host_id)}"


def progress_of(plan: MovePlan, snapshot: Snapshot, panel: PanelPages) -> Progress:
    view = snapshot.view
    names = {node.id: node.mirrored.name for node in view.fleet}
    emptied = view.node(plan.host_id) if plan.goal.empty_node and plan.is_open else None
    reopens = emptied is not None and emptied._replace(closures=0).sellable
    report = Progress(plan, [], "", False, reopens, view.location.name, names, panel)
    report = replace(report, moves=list(_states(report, snapshot)))
    going = [
        state for state in report.moves if state.status in (MoveStatus.READY, MoveStatus.MOVING)
    ]
    next_step = _next_step(report, going, snapshot)
    return replace(report, next_step=next_step, is_stuck=plan.is_open and not going)


def _states(report: Progress, snapshot: Snapshot) -> Iterator[MoveState]:
    """A move is ready if it fits now, beside every earlier arrival on its node."""
    plan = report.plan
    layout = snapshot.layout(without=plan.owners)
    for index, move in enumerate(plan.moves):
        resident = snapshot.residents.get(move.server_id)
        if not (move.is_pending and plan.is_open and resident):
            yield _settled(report, move)
            continue
        step, moving_to = (
            Step(resident.mover, move.to_node_id, move.allocations),
            resident.server.moving_to,
        )
        if moving_to == move.to_node_id:
            yield MoveState(move, MoveStatus.MOVING)
            continue
        if moving_to:
            astray = f"It is on its way to {report.name_of(moving_to)} instead."
            yield MoveState(move, MoveStatus.MOVING, astray)
        elif note := _hindrance(layout, step, resident, plan.moves[:index]):
            yield MoveState(move, MoveStatus.WAITING, note)
        else:
            failed = "Its last transfer failed, and left it stopped." if move.failures else None
            yield MoveState(move, MoveStatus.READY, failed)
        layout = layout.arrived(step)


def _settled(report: Progress, move: Move) -> MoveState:
    if move.status is MoveStatus.DONE:
        return MoveState(move, move.status)
    if move.is_pending:
        return MoveState(move, MoveStatus.DROPPED, "The plan ended before it.")
    where = f"It went to {report.name_of(move.went_to)}." if move.went_to else "It was deleted."
    return MoveState(move, move.status, where)


def _hindrance(
    layout: Layout, step: Step, resident: Resident, earlier: tuple[Move, ...]
) -> str | None:
    source, target = layout.node(step.mover.node_id), layout.node(step.to_node_id)
    name = target.mirrored.name
    if source.health.is_down:
        return f"{source.mirrored.name} is down, and a transfer needs it."
    if not is_transferable(resident):
        return f"The panel does not transfer a server whose status is {resident.server.status}."
    if target.reasons:
        return f"{name} takes no server now. {target.reasons[0].detail}"
    charge, room = step.mover.charge(target), target.for_upgrades  # as it was held when planned
    lacks = [
        amount_of(getattr(charge, resource) - getattr(room.available, resource), resource)
        for resource in room.short_of(charge)
    ]
    lacks += ["a place under max_servers"] if target.free_slots < 1 else []
    lacks += [] if has_its_ports(layout, step) else ["free ports"]
    rules = layout.constraints(step.mover).strictly_against(target.id)
    leaving = [str(m.server_id) for m in earlier if m.is_pending and m.from_node_id == target.id]
    if leaving and (lacks or rules):
        return f"Server{'s' * (len(leaving) > 1)} {listed(leaving)} must leave {name} first."
    if rules:
        return f"The rule {rules[0]} now keeps it off {name}."
    return f"{name} now lacks {listed(lacks)}." if lacks else None


def _next_step(report: Progress, going: list[MoveState], snapshot: Snapshot) -> str:
    plan = report.plan
    if plan.status is PlanStatus.DONE:
        return _when_done(report)
    if not plan.is_open:
        why = f": {plan.reason}" if plan.reason else ""
        ended = "has expired" if plan.status is PlanStatus.EXPIRED else f"was cancelled{why}"
        return f"The plan {ended}. It holds nothing."
    for move, status, note in going:
        if status is MoveStatus.READY:
            addresses = [port.address for port in move.allocations]
            ports = f", on {listed(addresses)}" if addresses else ""
            transfer = f"server {move.server_id} to {report.name_of(move.to_node_id)}{ports}"
            return f"In the panel, transfer {transfer}. {note or ''}".rstrip()
    if going:
        return f"Wait for the transfer of server {going[0].move.server_id} to end."
    for move, status, note in report.moves:
        if status is MoveStatus.WAITING:
            return (
                f"Server {move.server_id} cannot move. {note} Cure that, or {_PLAN_AGAIN.lower()}"
            )
    host = snapshot.view.node(plan.host_id)
    if plan.goal.empty_node and host:
        left = count(host.mirrored.server_count, "server"), count(host.hold_count, "hold")
        return f"{host.mirrored.name} has {listed(left)} that came after this plan. {_PLAN_AGAIN}"
    return f"No move is left, but the room is not there: the fleet has changed. {_PLAN_AGAIN}"


def _when_done(report: Progress) -> str:
    plan = report.plan
    if plan.goal.empty_node:
        result = f"{report.name_of(plan.host_id)} is empty."
    else:
        result = "The order fits." if plan.goal.make_room else "The upgrade fits."
    moved = any(move.status is MoveStatus.DONE for move in plan.moves)
    return f"{result} {'Start the servers that were moved.' if moved else 'No move was needed.'}"
