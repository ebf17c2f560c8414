"""From a goal and a snapshot to a proposal, and from a proposal to steps that are known to fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from app.errors import NoCapacity, NodeNotFound, PanelUnavailable
from app.moves.model import Goal, Move, MovePlan, MoveStatus, plan_id_in
from app.moves.planning import goals
from app.moves.planning.layout import NOWHERE, Mover, Step
from app.moves.planning.planner import TimeLimit, plan
from app.moves.planning.rehearsal import rehearse
from app.moves.snapshot import Resident, Snapshot, mover_of_hold
from app.placement.node import Node
from app.reservations.claims import Claim, subject_of_server
from app.reservations.commands.upgrade import ServerReference
from app.reservations.handover import is_installed
from app.reservations.location_view import LocationView
from app.reservations.model import Kind, Reservation, oldest_first
from app.values import external_key


@dataclass(frozen=True, slots=True)
class Proposal:
    """Which server or hold goes where. It holds nothing, and may no longer fit when it is used."""

    goal: Goal
    host_id: int
    targets: Sequence[tuple[int | str, int]]  # in order: a server's or a hold's id, and a node's
    proven_fewest: bool


class Task:
    """A goal, put to one snapshot. Raises if the goal cannot be worked on at all."""

    def __init__(self, goal: Goal, snapshot: Snapshot) -> None:
        self._goal, self._snapshot, self._view = goal, snapshot, snapshot.view
        self._layout = snapshot.layout()
        self._residents = [
            each for each in snapshot.residents.values() if self._view.node(each.server.node_id)
        ]
        self.holds: list[Reservation] = []  # that have to be placed elsewhere
        self._aim = self._posed()
        movable = (each.mover for each in self._residents if self._may_move(each))
        self._movers = [*movable, *map(mover_of_hold, self.holds)]

    def solve(self, limit: TimeLimit) -> Proposal:
        """This takes seconds of CPU, so it belongs in a thread."""
        found = plan(self._layout, self._movers, self._aim, limit)
        targets = [(step.mover.id, step.to_node_id) for step in found.steps]
        return Proposal(self._goal, found.host_id, targets, found.proven_fewest)

    def rehearse(self, proposal: Proposal) -> list[Step] | None:
        """The proposal's steps, if they still fit and still meet the goal.

        A hold that has ended meanwhile is left out, and one that is new is left to the caller.
        """
        movers = {mover.id: mover for mover in self._movers}
        targets = [
            each for each in proposal.targets if each[0] in movers or isinstance(each[0], int)
        ]
        ids = {mover_id for mover_id, _ in targets}
        forced = {mover.id for mover in self._movers if mover.is_server and self._aim.forces(mover)}
        if len(ids) < len(targets) or not forced <= ids <= movers.keys():
            return None
        steps = [Step(movers[mover_id], node_id) for mover_id, node_id in targets]
        if proposal.host_id not in self._hosts_for(steps):
            return None
        if any(step.to_node_id == step.mover.node_id for step in steps):
            return None
        return rehearse(self._layout, steps, self._aim, proposal.host_id)

    def draft(
        self, proposal: Proposal, steps: Sequence[Step], actor: str, now: datetime, ttl: timedelta
    ) -> MovePlan:
        """The plan for these steps. A transfer off the node that has begun is part of it."""
        begun = (
            Step(each.mover, target, each.incoming)
            for each in self._residents
            if self._aim.forces(each.mover)
            and (target := each.server.moving_to)
            and self._view.node(target)
        )
        return MovePlan(
            location_id=self._view.location.id,
            goal=self._goal,
            host_id=proposal.host_id,
            order=self._aim.order.request if isinstance(self._aim, goals.Fit) else None,
            moves=tuple(self._move(step) for step in (*begun, *steps) if step.mover.is_server),
            proven_fewest=proposal.proven_fewest,
            actor=actor,
            created_at=now,
            expires_at=now + ttl,
        )

    def _move(self, step: Step) -> Move:
        server = self._snapshot.residents[int(step.mover.id)].server
        return Move(
            server_id=server.id,
            server_uuid=server.uuid,
            external_id=server.external_id,
            size=server.size,
            from_node_id=server.node_id,
            to_node_id=step.to_node_id,
            allocations=step.allocations,
            from_allocations=step.mover.allocations,
            status=MoveStatus.MOVING if server.moving_to else MoveStatus.WAITING,
        )

    def _hosts_for(self, steps: Sequence[Step]) -> set[int]:
        if isinstance(self._aim, goals.Grow):
            homes = {step.mover.id: step.to_node_id for step in steps}
            return {homes.get(self._aim.server.id, self._aim.server.node_id)}
        return (
            {self._goal.empty_node} if self._goal.empty_node else {n.id for n in self._view.fleet}
        )

    def _posed(self) -> goals.Goal:
        if node_id := self._goal.empty_node:
            return self._to_empty(node_id)
        if room := self._goal.make_room:
            request = room.to_requested().under(self._view.policy)
            member = room.external_id and external_key(room.external_id)
            return goals.Fit(Mover("order", NOWHERE, request, member=member))
        assert self._goal.upgrade is not None
        server_id = self._goal.upgrade.server_id
        found = self._snapshot.residents.get(server_id)
        if found is None or (node := self._view.node(found.server.node_id)) is None:
            raise ServerReference(server_id).not_found()
        _require_trusted(node)
        for claim in self._bound_elsewhere(found):
            raise _in_the_way(f"Server {server_id}", claim)
        return goals.Grow(found.mover, self._goal.upgrade.totals(found.server.size))

    def _to_empty(self, node_id: int) -> goals.Vacate:
        view = self._view
        if (node := view.node(node_id)) is None:
            raise NodeNotFound(f"There is no node {node_id}.")
        _require_trusted(node)
        name = node.mirrored.name
        if node.health.is_down and node.mirrored.server_count:
            raise NoCapacity(
                f"{name} is down, and a transfer reads a server's files from its node. Bring its "
                "Wings back, or make its servers anew from their backups.",
                limited_by=["down"],
                short={},
            )
        here = [claim for claim in view.claims.values() if claim.node_id == node_id]
        for claim in here:
            if plan_id_in(claim.owner) or (
                claim.server_id and not (claim.call or claim.grows_from)
            ):
                raise _in_the_way(name, claim)
        for resident in self._residents:
            for claim in (
                self._bound_elsewhere(resident) if resident.server.node_id == node_id else ()
            ):
                if plan_id_in(claim.owner):
                    raise _in_the_way(f"Server {resident.server.id}", claim)
        self.holds = holds_to_place(view, node_id)
        self._layout = self._layout.closing(node_id)
        return goals.Vacate(node_id)

    def _may_move(self, resident: Resident) -> bool:
        node = self._layout.node(resident.server.node_id)
        is_bound = resident.server.moving_to or self._bound_elsewhere(resident)
        if is_bound or node.health.is_down or not node.trusted:
            return False
        # One that has to go can wait for its install. No other is worth waiting for.
        return is_transferable(resident) or self._aim.forces(resident.mover)

    def _bound_elsewhere(self, resident: Resident) -> list[Claim]:
        """The claims of its transfer, and of any open plan that counts on it."""
        server = resident.server
        claims = self._view.claims_for(subject_of_server(server.id))
        return [each for each in claims if each.node_id != server.node_id or plan_id_in(each.owner)]


def holds_to_place(view: LocationView, node_id: int) -> list[Reservation]:
    """The holds on a node that is to be emptied, but for any whose server is on its way."""
    return oldest_first(
        hold
        for hold in view.holds.values()
        if hold.node_id == node_id
        and hold.is_live
        and hold.kind is Kind.CREATE
        and not (hold.node_is_gone or view.has_call(hold))
    )


def is_transferable(resident: Resident) -> bool:
    """Whether the panel would begin a transfer of it now."""
    return is_installed(resident.server) and resident.server.status != "restoring_backup"


def _require_trusted(node: Node) -> None:
    if not node.trusted:
        detail = (
            f"{node.mirrored.name} cannot be read from the panel, so its servers are not known."
        )
        raise PanelUnavailable(detail, retry_after=5)


def _in_the_way(name: str, claim: Claim) -> NoCapacity:
    if plan_id := plan_id_in(claim.owner):
        detail = f"{name} is part of the open move plan {plan_id}. Finish or cancel that first."
        return NoCapacity(detail, limited_by=["move_plan"], short={}, move_plan_id=plan_id)
    detail = f"{name} is part of a transfer that has begun. Ask again when that has ended."
    return NoCapacity(detail, limited_by=["transfer"], short={})
