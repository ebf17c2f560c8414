"""Move plans: their list, the preview of a new one, and each one's checklist."""

from typing import Annotated, Any

from fastapi import Path, Response
from pydantic import AfterValidator, Json

from app.admin.node_settings import SettingsEdit
from app.admin.policy import change_policy
from app.dashboard.context import Admin, Visit, Visitor, page_router
from app.dashboard.forms import Form, PageOutdated
from app.dashboard.links import link
from app.documents import checked
from app.errors import NoCapacity, PlanningTimedOut
from app.moves.model import Goal, PlanStatus
from app.moves.progress import Progress
from app.moves.proposals import Proposal
from app.moves.service import Outdated
from app.plans.model import Audience
from app.reservations.model import Kind, Reservation
from app.reservations.refused_upgrades import still_wanted
from app.values import Amount, Id, LocationName, Name, PositiveAmount, scrubbed

MOST_OPEN, MOST_ENDED, MOST_REFUSED = 100, 20, 20

PlanId = Annotated[str, Path(alias="id"), AfterValidator(scrubbed)]

router = page_router()


class GoalQuery(Form):
    """What a link or a form asks a plan for: a node, an order, a server, or a location's size."""

    node: Id | None = None
    reservation: Name | None = None
    server: Id | None = None
    location: LocationName | None = None
    client: Name | None = None
    plan: Name | None = None
    memory: PositiveAmount | None = None
    disk: Amount | None = None
    cpu: Amount | None = None


class Approval(Form):
    """The moves that a preview showed."""

    goal: Json[Goal]
    host: Id
    targets: Json[tuple[tuple[Id | Name, Id], ...]]
    proven: bool
    drain: bool = False


@router.get("/moves")
async def moves_page(visit: Visitor) -> Response:
    moves = visit.services.moves
    latest = await moves.latest(MOST_ENDED)
    return await visit.page(
        "moves.html",
        open_plans=await moves.latest(MOST_OPEN, status=PlanStatus.OPEN),
        ended=[each for each in latest if not each.plan.is_open],
        refused=await still_wanted(visit.services.database, MOST_REFUSED),
        names=await visit.location_names(),
        server=GoalQuery.read(visit.fields).server,
    )


@router.get("/moves/preview")
async def preview_page(visit: Visitor) -> Response:
    goal = await _goal_of(GoalQuery.read(visit.fields), visit)
    already_open = await _open_plan_for(goal, visit)
    try:
        proposal, preview = await visit.services.moves.preview(goal, visit.caller.client)
    except (NoCapacity, PlanningTimedOut) as refusal:
        return await visit.page(
            "move_refusal.html", refusal.status, why=refusal, already_open=already_open
        )
    return await visit.page(
        "move_plan.html",
        progress=preview,
        proposal=proposal,
        goal=goal.model_dump(mode="json", exclude_unset=True),
        already_open=already_open,
    )


@router.post("/moves")
async def hold_room(visit: Admin) -> Response:
    form, services, actor = Approval.read(visit.fields), visit.services, visit.caller.client
    if (opened := await _open_plan_for(form.goal, visit)) is None:
        try:
            proposal = Proposal(form.goal, form.host, form.targets, form.proven)
            opened = await services.moves.open(proposal, actor)
        except Outdated:
            detail = "Those moves no longer fit, so nothing is held. These are the moves now."
            raise PageOutdated(detail) from None
    plan = opened.plan
    if form.drain and plan.goal.empty_node:
        view, _ = await services.views.one(plan.location_id)
        draining = SettingsEdit(view.location, [plan.host_id], {"drain": True})
        await change_policy(services.writer, draining, actor=actor)
    notice = "The room is held. Work down the list." if plan.is_open else opened.next_step
    return visit.done(notice, to=link("moves", plan.id))


@router.get("/moves/{id}")
async def checklist_page(plan_id: PlanId, visit: Visitor) -> Response:
    progress = await visit.services.moves.one(plan_id)
    return await visit.page("move_plan.html", progress=progress, proposal=None, already_open=None)


@router.post("/moves/{id}/cancel")
async def cancel_plan(plan_id: PlanId, visit: Admin) -> Response:
    return visit.done((await visit.services.moves.cancel(plan_id, visit.caller.client)).next_step)


async def _open_plan_for(goal: Goal, visit: Visit) -> Progress | None:
    found = await visit.services.moves.latest(MOST_OPEN, status=PlanStatus.OPEN)
    return next((each for each in found if each.plan.goal.model_dump() == goal.model_dump()), None)


async def _goal_of(query: GoalQuery, visit: Visit) -> Goal:
    amounts = query.model_dump(include={"memory", "disk", "cpu"}, exclude_none=True)
    if query.node:
        return Goal(empty_node=query.node)
    if query.reservation:
        return checked(
            Goal, _goal_for_order(await visit.services.search.one(query.reservation, visit.caller))
        )
    if query.server:
        return checked(Goal, {"upgrade": {"server_id": query.server, **amounts}})
    if query.plan:
        plan = (await visit.services.plans.catalogue()).one(query.plan, Audience(query.client))
        sized = {"memory", "disk", "cpu", "ports", "labels", "egg"}
        amounts = plan.document.model_dump(mode="json", include=sized)
    return checked(Goal, {"make_room": {"location": query.location, **amounts}})


def _goal_for_order(order: Reservation) -> dict[str, Any]:
    """The goal that would let an order which lacks room have it."""
    if order.kind is Kind.UPGRADE:
        return {"upgrade": {"server_id": order.server_id, **order.size._asdict()}}
    ports = order.ports
    shape = {
        name: getattr(ports, name) for name in ("count", "adjacent", "per_range", "dedicated_ip")
    }
    return {
        "make_room": {
            "location": order.ordered_location_id,
            **order.size._asdict(),
            "ports": {**shape, "ranges": list(map(str, ports.ranges))},
            "labels": sorted(order.labels),
            "egg": order.egg,
            "external_id": order.external_id,
        }
    }
