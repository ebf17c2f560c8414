"""What the API, the dashboard and the command line call to plan moves, and to follow them.

Planning takes seconds, so it works on a snapshot, in a thread, with no lock held. Sales go on
meanwhile, and may take the room that the plan counts on. So the plan is rehearsed once more under
the location's lock, and only then are its claims stored. If it no longer fits, it is made again.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK, Database
from app.db.tables import IS_OPEN_PLAN, move_plans, nodes
from app.errors import Busy, MovePlanNotFound, NoCapacity, NodeNotFound
from app.inventory.freshness import Freshness, PanelState, read_panel_state
from app.inventory.queries import locate_servers
from app.moves.following import OpenPlans, follow, hold_room
from app.moves.model import DEFAULT_TTL, Goal, MovePlan, PlanStatus
from app.moves.planning.layout import Step
from app.moves.planning.planner import TimeLimit
from app.moves.progress import Progress, progress_of
from app.moves.proposals import Proposal, Task, holds_to_place
from app.moves.snapshot import Snapshot, read_snapshot
from app.moves.storage import read_plans, save_plan
from app.panel.pages import PanelPages
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.reservations.commands.base import placed_again
from app.reservations.commands.upgrade import ServerReference, location_of
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer
from app.values import external_key

ATTEMPTS = 3
LONGEST_WAIT = 20.0  # seconds, for this process's solver
REVIEW_SECONDS = 10

_plan = move_plans.c
_NOW = select(CLOCK).scalar_subquery()


class Outdated(Busy):
    """A proposal no longer fits."""

    def __init__(self) -> None:
        super().__init__("The location changed while the moves were planned. Nothing is held.")


class MoveService:
    def __init__(
        self, database: Database, views: ViewCache, writer: Writer, panel_url: str
    ) -> None:
        self._panel_url = panel_url
        self._database, self._views, self._writer = database, views, writer
        self._solver = asyncio.Lock()  # One plan at a time bounds the memory and the CPU taken.
        self.time_limit = TimeLimit()

    async def preview(self, goal: Goal, actor: str) -> tuple[Proposal, Progress]:
        """Plan the moves, and hold nothing."""
        location_id = await self._location_of(goal)
        try:
            await asyncio.wait_for(self._solver.acquire(), LONGEST_WAIT)
        except TimeoutError:
            raise Busy("Other moves are being planned. Try again.", retry_after=10) from None
        try:
            async with self._database.snapshot() as connection:
                view, freshness = await self._view(connection, location_id)
                freshness.require_fresh()
                snapshot = await _read_for(connection, view, goal, [node.id for node in view.fleet])
                panel = await read_panel_state(connection)
            proposal, draft = await asyncio.to_thread(self._plan, goal, snapshot, actor, freshness)
        finally:
            self._solver.release()
        return proposal, progress_of(draft, snapshot, self._pages(panel))

    async def create(self, goal: Goal, actor: str, ttl: timedelta = DEFAULT_TTL) -> Progress:
        """Plan the moves, and hold their room."""
        for _ in range(ATTEMPTS):
            proposal, _ = await self.preview(goal, actor)
            with suppress(Outdated):
                return await self.open(proposal, actor, ttl)
        raise Outdated

    async def open(self, proposal: Proposal, actor: str, ttl: timedelta = DEFAULT_TTL) -> Progress:
        """Hold the room for exactly these moves. Raises `Outdated` if they no longer fit."""
        goal, location_id = proposal.goal, await self._location_of(proposal.goal)
        server_ids = {each for each, _ in proposal.targets if isinstance(each, int)}
        await self._views.warm_up([location_id])
        async with self._writer.transaction() as transaction:
            connection = transaction.connection
            work = await transaction.begin_work(await transaction.lock([location_id]))
            work.freshness.require_fresh()
            view, emptied = work.view(location_id), list(filter(None, [goal.empty_node]))
            snapshot = await _read_for(connection, view, goal, emptied, server_ids)
            task = Task(goal, snapshot)
            if (steps := task.rehearse(proposal)) is None:
                raise Outdated
            await work.prefetched.fetch(
                connection, Needs(reservation_ids={h.id for h in task.holds})
            )
            plan = task.draft(proposal, steps, actor, work.now, ttl)
            _place_planned_holds(work, plan, steps)
            hold_room(work, plan, snapshot.residents)
            _place_new_holds(work, plan)
            plan = follow(work, plan, snapshot.residents)
            await save_plan(connection, plan, None, actor, work.now)
        return await self.one(plan.id)

    async def cancel(self, plan_id: str, actor: str) -> Progress:
        """Let an open plan's room go. A transfer that has begun goes on counting by itself."""
        location_id = (await self.one(plan_id)).plan.location_id
        async with self._writer.transaction() as transaction:
            work = await transaction.begin_work(await transaction.lock([location_id]))
            for before in await read_plans(transaction.connection, _plan.id == plan_id):
                if before.as_of(work.now).is_open:
                    plan = before.ended(PlanStatus.CANCELLED, work.now)
                    hold_room(work, plan, {})
                    await save_plan(transaction.connection, plan, before, actor, work.now)
        return await self.one(plan_id)

    async def one(self, plan_id: str) -> Progress:
        for found in await self._read(_plan.id == plan_id):
            return found
        raise MovePlanNotFound(f"There is no move plan {plan_id!r}.")

    async def latest(
        self, limit: int, *, status: PlanStatus | None = None, before: int | None = None
    ) -> list[Progress]:
        """The newest plans, or those that are older than the one with the number `before`."""
        where = [] if before is None else [_plan.number < before]
        has_lapsed = (_plan.status == PlanStatus.OPEN) & (_plan.expires_at <= _NOW)
        if status is PlanStatus.EXPIRED:
            where.append((_plan.status == status) | has_lapsed)
        elif status:
            where += [_plan.status == status, ~has_lapsed]
        return await self._read(*where, limit=limit)

    async def review(self) -> None:
        """Follow what no change of the mirror announces: a deadline, a policy, a hold's end."""
        async with self._database.autocommit() as connection:
            open_plans = await read_plans(connection, IS_OPEN_PLAN)
        for plan in open_plans:
            async with self._writer.transaction() as transaction:
                work = await transaction.begin_work(await transaction.lock([plan.location_id]))
                plans = OpenPlans()
                await plans.fetch(transaction.connection, work, _plan.id == plan.id)
                plans.follow(work)
                await plans.write(transaction.connection, work.now)

    def _plan(
        self, goal: Goal, snapshot: Snapshot, actor: str, freshness: Freshness
    ) -> tuple[Proposal, MovePlan]:
        task = Task(goal, snapshot)
        proposal = task.solve(self.time_limit)
        if (steps := task.rehearse(proposal)) is None:  # A plug-in has changed its answer.
            raise Outdated
        draft = task.draft(proposal, steps, actor, freshness.now, DEFAULT_TTL)
        return proposal, draft if draft.moves else draft.ended(PlanStatus.DONE, freshness.now)

    async def _read(self, *where: ColumnElement[bool], limit: int | None = None) -> list[Progress]:
        reports, views = [], {}
        async with self._database.snapshot() as connection:
            panel = await read_panel_state(connection)
            for stored in await read_plans(connection, *where, limit=limit):
                plan = stored.as_of(panel.now)
                if plan.location_id not in views:
                    views[plan.location_id] = (await self._view(connection, plan.location_id))[0]
                view = views[plan.location_id]
                snapshot = Snapshot(view)
                if plan.is_open:
                    snapshot = await read_snapshot(connection, view, server_ids=plan.server_ids)
                reports.append(progress_of(plan, snapshot, self._pages(panel)))
        return reports

    def _pages(self, panel: PanelState) -> PanelPages:
        return PanelPages(self._panel_url, panel.kind, panel.is_pterodactyl_2)

    async def _view(
        self, connection: AsyncConnection, location_id: str
    ) -> tuple[LocationView, Freshness]:
        """The location as this connection's snapshot has it, so that it agrees with the servers."""
        [view], freshness = await self._views.drafts(connection, [location_id])
        return view.at(freshness.now), freshness

    async def _location_of(self, goal: Goal) -> str:
        if goal.make_room:
            return (await self._views.find(goal.make_room.location))[0].id
        async with self._database.autocommit() as connection:
            state = await read_panel_state(connection)
            Freshness.of(state, self._views.max_staleness).require_fresh()
            if goal.upgrade:
                for found in await locate_servers(connection, [goal.upgrade.server_id], ()):
                    return location_of(found)
                raise ServerReference(goal.upgrade.server_id).not_found()
            home = select(nodes.c.location_id).where(nodes.c.id == goal.empty_node)
            if (location_id := await connection.scalar(home)) is None:
                raise NodeNotFound(f"There is no node {goal.empty_node}.")
            return str(location_id)


async def _read_for(
    connection: AsyncConnection,
    view: LocationView,
    goal: Goal,
    node_ids: Collection[int],
    server_ids: Collection[int] = (),
) -> Snapshot:
    """Read these nodes and servers, and whatever else the goal is about."""
    holds = holds_to_place(view, goal.empty_node) if goal.empty_node else []
    order = goal.make_room and goal.make_room.external_id
    return await read_snapshot(
        connection,
        view,
        node_ids=node_ids,
        server_ids={*server_ids, *([goal.upgrade.server_id] if goal.upgrade else [])},
        members=[external_key(order or ""), *(hold.external_key for hold in holds)],
    )


def _place_planned_holds(work: UnitOfWork, plan: MovePlan, steps: Sequence[Step]) -> None:
    for mover, node_id, ports in steps:
        if isinstance(mover.id, str):
            hold, fleet = work.prefetched.reservations[mover.id], work.view(plan.location_id).fleet
            chosen = place(FilterResult(fleet, hold.request), prefer=node_id, keep=ports)
            moved = hold.on(plan.location_id, node_id, chosen.allocations)
            _save_moved(work, plan, moved, chosen.decision)


def _place_new_holds(work: UnitOfWork, plan: MovePlan) -> None:
    """Find room, beside the plan, for those that came to an emptied node while it was made."""
    view = work.view(plan.location_id)
    for hold in holds_to_place(view, plan.host_id) if plan.goal.empty_node else ():
        try:
            placed = placed_again(work, work.prefetched.reservations[hold.id], elsewhere=True)
        except NoCapacity:
            raise Outdated from None
        _save_moved(work, plan, *placed)


def _save_moved(
    work: UnitOfWork, plan: MovePlan, hold: Reservation, decision: dict[str, Any]
) -> None:
    details = {"from_node_id": plan.host_id, "failed": False, "move_plan_id": plan.id}
    work.save(hold, "moved", plan.actor, decision=decision, **details)
