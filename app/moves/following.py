"""Keeping open plans up to date with the mirror: their moves, their claims, and their end."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

from sqlalchemy import ColumnElement
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import IS_OPEN_PLAN, move_plans, servers
from app.inventory.rows import are_different
from app.moves.held_room import (
    Residents,
    claims_of,
    growth_of,
    with_free_ports,
)
from app.moves.model import Move, MovePlan, MoveStatus, PlanStatus, plan_id_in
from app.moves.snapshot import Resident, fleet_without, read_residents
from app.moves.storage import read_plans, save_plan
from app.placement.filtering import FilterResult
from app.reservations.location_view import LocationView
from app.reservations.unit_of_work import SYSTEM, UnitOfWork


class OpenPlans:
    """Some plans of locked locations: `fetch` them, `follow` without I/O, and then `write`."""

    def __init__(self) -> None:
        self._fetched: list[tuple[MovePlan, Residents]] = []
        self._followed: list[tuple[MovePlan, MovePlan]] = []

    async def fetch(
        self, connection: AsyncConnection, work: UnitOfWork, *where: ColumnElement[bool]
    ) -> None:
        is_locked = among(move_plans.c.location_id, work.views)
        for plan in await read_plans(connection, IS_OPEN_PLAN, is_locked, *where):
            view, which = work.view(plan.location_id), among(servers.c.id, plan.server_ids)
            self._fetched.append((plan, await read_residents(connection, view, which)))

    async def fetch_claiming(self, connection: AsyncConnection, work: UnitOfWork) -> None:
        """Fetch the plans of the prefetched claims. That costs nothing if there are none.

        A plan has a claim on every node, and for every server, that it depends on.
        """
        if plan_ids := set(filter(None, map(plan_id_in, work.prefetched.claims))):
            await self.fetch(connection, work, among(move_plans.c.id, plan_ids))

    def follow(
        self,
        work: UnitOfWork,
        gone_node_ids: Collection[int] = (),
        gone_server_ids: Collection[int] = (),
    ) -> None:
        """The ids of what is gone may already be those of other nodes and servers."""
        for plan, residents in self._fetched:
            present = {key: each for key, each in residents.items() if key not in gone_server_ids}
            followed = follow(work, plan, present, gone_node_ids)
            self._followed.append((followed, plan))

    async def write(self, connection: AsyncConnection, now: datetime) -> None:
        for plan, before in self._followed:
            await save_plan(connection, plan, before, SYSTEM, now)


def follow(
    work: UnitOfWork, plan: MovePlan, residents: Residents, gone_node_ids: Collection[int] = ()
) -> MovePlan:
    """Return the plan as the mirror now shows it, and make its claims match."""
    view = work.view(plan.location_id)
    plan = plan.as_of(work.now)
    if plan.is_open:
        moves = (_followed(move, residents.get(move.server_id)) for move in plan.moves)
        plan = replace(plan, moves=tuple(moves))
        nodes = {node.id for node in view.fleet} - set(gone_node_ids)
        if reason := _what_is_gone(plan, residents, nodes):
            plan = plan.ended(PlanStatus.CANCELLED, work.now, reason)
        elif not plan.pending and is_met(plan, view, residents):
            plan = plan.ended(PlanStatus.DONE, work.now)
        else:
            plan = with_free_ports(plan, view, residents)
    hold_room(work, plan, residents)
    return plan


def hold_room(work: UnitOfWork, plan: MovePlan, residents: Residents) -> None:
    """Store the claims that the plan needs, and drop its others. An ended plan needs none."""
    view = work.view(plan.location_id)
    needed = claims_of(plan, view, residents) if plan.is_open else ()
    claims = {claim.owner: claim for claim in needed}
    for owner in plan.owners:
        held = view.claims.get(owner) or work.prefetched.claims.get(owner)
        if owner not in claims and held:
            work.drop_claim(owner)
        elif owner in claims and claims[owner] != held:
            work.put_claim(claims[owner])


def is_met(plan: MovePlan, view: LocationView, residents: Residents) -> bool:
    """Whether the goal is met now. Servers made by hand may have undone what the moves did."""
    fleet = fleet_without(view, plan.owners)
    if plan.order:
        return FilterResult(fleet, plan.order).fits
    growth = growth_of(plan, residents)
    node = fleet.get(growth.server.node_id if growth else plan.host_id)
    if node is None:
        return growth is None
    if growth:
        return not node.for_upgrades.short_of(growth.increase(node))
    return not (node.mirrored.server_count or node.hold_count)


def _followed(move: Move, resident: Resident | None) -> Move:
    if not move.is_pending:
        return move
    if resident is None or are_different(move.server_uuid, resident.server.uuid):
        return replace(move, status=MoveStatus.DROPPED)
    server = resident.server
    if server.node_id == move.to_node_id:
        # The owner of its additional ports may be learnt later than its new node.
        seen = resident.mover.allocations
        ports = move.allocations if set(seen) <= set(move.allocations) else seen
        return replace(move, status=MoveStatus.DONE, allocations=ports)
    if server.node_id != move.from_node_id:
        return replace(move, status=MoveStatus.DROPPED, went_to=server.node_id)
    if server.moving_to:
        return replace(move, status=MoveStatus.MOVING)
    failures = move.failures + (move.status is MoveStatus.MOVING)
    return replace(move, status=MoveStatus.WAITING, failures=failures)


def _what_is_gone(plan: MovePlan, residents: Residents, node_ids: Collection[int]) -> str | None:
    """Why the plan can never be finished, if it cannot."""
    needed: Iterable[int] = [plan.host_id] if plan.order else []
    if upgrade := plan.goal.upgrade:
        if upgrade.server_id not in residents:
            return f"server {upgrade.server_id} was deleted"
        needed = [residents[upgrade.server_id].server.node_id]
    ends = (node for move in plan.pending for node in (move.from_node_id, move.to_node_id))
    missing = (node_id for node_id in (*needed, *ends) if node_id not in node_ids)
    return next((f"node {node_id} is no longer in the location" for node_id in missing), None)
