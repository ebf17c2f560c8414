"""Planning transfers, and following them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import AfterValidator, BaseModel, Field

from app.api import pages
from app.api.access import CanAdminister, CanWatch, Roost
from app.api.json_route import JsonRoute
from app.api.queries import Paging
from app.api.replies import Allocation
from app.api.requests import Ttl
from app.errors import (
    Forbidden,
    LocationNotFound,
    MovePlanNotFound,
    NoCapacity,
    NodeNotFound,
    PanelUnavailable,
    PlanningTimedOut,
    ServerNotFound,
)
from app.keys.roles import Role
from app.moves.model import DEFAULT_TTL, Goal, MoveStatus, PlanStatus
from app.moves.progress import MoveState, Progress
from app.panel.pages import PanelPages
from app.values import scrubbed
from app.web.problems import problems

PLANS_A_STEP = 25  # that are read at once; each may have hundreds of moves

router = APIRouter(prefix="/v1/admin", tags=["Moves"], route_class=JsonRoute)

PlanId = Annotated[str, Path(alias="id"), AfterValidator(scrubbed)]
_EXAMPLE = {"make_room": {"location": "eu", "memory": 16384, "disk": 51200}, "dry_run": True}


class NewMovePlan(Goal):
    dry_run: bool = Field(False, description="Hold nothing. A `viewer` may ask for this.")
    ttl_seconds: Ttl = int(DEFAULT_TTL.total_seconds())

    def to_goal(self) -> Goal:
        return Goal(**{name: getattr(self, name) for name in Goal.model_fields})


class MovePlanQuery(Paging):
    status: PlanStatus | None = None


class Move(BaseModel):
    server_id: int
    external_id: str | None
    memory: int
    cpu: int
    disk: int
    from_node_id: int
    to_node_id: int
    status: MoveStatus
    note: str | None = Field(description="Why it waits, or what became of it.")
    failures: int = Field(description="Transfers that began, and left the server where it was.")
    allocations: list[Allocation] = Field(description="The ports to pick; the first is primary.")
    panel_url: str = Field(description="The panel's page on which the transfer is started.")

    @classmethod
    def of(cls, state: MoveState, panel: PanelPages) -> Self:
        move = state.move
        return cls(
            server_id=move.server_id,
            external_id=move.external_id,
            **move.size._asdict(),
            from_node_id=move.from_node_id,
            to_node_id=move.to_node_id,
            status=state.status,
            note=state.note,
            failures=move.failures,
            allocations=[Allocation(**port._asdict()) for port in move.allocations],
            panel_url=panel.address("manage_server", move.server_id),
        )


class MovePlan(BaseModel):
    id: str | None = Field(description="Null for a dry run.")
    status: PlanStatus
    goal: dict[str, Any] = Field(description="As it was asked for.")
    location_id: str
    node_id: int = Field(description="The node that is emptied, or on which the room is made.")
    proven_fewest: bool = Field(description="Whether it is proven that no plan has fewer moves.")
    moves: list[Move] = Field(description="In an order in which each fits when it is made.")
    next_step: str
    stuck: bool = Field(description="It is open, and no move can be made or is under way.")
    warnings: list[str]
    created_by: str
    created_at: datetime
    expires_at: datetime
    ended_at: datetime | None

    @classmethod
    def of(cls, progress: Progress, *, dry_run: bool = False) -> Self:
        plan = progress.plan
        return cls(
            id=None if dry_run else plan.id,
            status=plan.status,
            goal=plan.goal.model_dump(mode="json", exclude_unset=True, exclude_none=True),
            location_id=plan.location_id,
            node_id=plan.host_id,
            proven_fewest=plan.proven_fewest,
            moves=[Move.of(state, progress.panel) for state in progress.moves],
            next_step=progress.next_step,
            stuck=progress.is_stuck,
            warnings=progress.warnings(),
            created_by=plan.actor,
            created_at=plan.created_at,
            expires_at=plan.expires_at,
            ended_at=plan.ended_at,
        )


class MovePlans(BaseModel):
    items: list[MovePlan]
    next_cursor: str | None


@router.post(
    "/move-plans",
    status_code=201,
    responses={200: {"model": MovePlan, "description": "A dry run."}}
    | problems(
        LocationNotFound,
        NodeNotFound,
        ServerNotFound,
        NoCapacity,
        PanelUnavailable,
        PlanningTimedOut,
    ),
)
async def create_move_plan(
    body: Annotated[NewMovePlan, Body(examples=[_EXAMPLE])],
    response: Response,
    caller: CanWatch,
    roost: Roost,
) -> MovePlan:
    """Plan the fewest transfers that meet one goal, and hold their room. Staff carry them out."""
    if body.dry_run:
        response.status_code = 200
        _, preview = await roost.moves.preview(body.to_goal(), caller.client)
        return MovePlan.of(preview, dry_run=True)
    if caller.role is not Role.ADMIN:
        raise Forbidden("A viewer may ask only for a `dry_run`. Holding room needs an admin key.")
    ttl = timedelta(seconds=body.ttl_seconds)
    return MovePlan.of(await roost.moves.create(body.to_goal(), caller.client, ttl))


@router.get("/move-plans", response_model=MovePlans, responses=problems())
async def list_move_plans(
    query: Annotated[MovePlanQuery, Query()], caller: CanWatch, roost: Roost
) -> Response:
    """Newest first."""

    async def read(before: int | None, limit: int) -> tuple[Iterable[MovePlan], int | None]:
        found = await roost.moves.latest(limit + 1, status=query.status, before=before)
        last = found[limit - 1].plan.number if len(found) > limit else None
        return map(MovePlan.of, found[:limit]), last

    return await pages.newest_first("move_plans", read, query, step=PLANS_A_STEP)


@router.get("/move-plans/{id}", responses=problems(MovePlanNotFound))
async def get_move_plan(plan_id: PlanId, caller: CanWatch, roost: Roost) -> MovePlan:
    return MovePlan.of(await roost.moves.one(plan_id))


@router.post("/move-plans/{id}/cancel", responses=problems(MovePlanNotFound))
async def cancel_move_plan(plan_id: PlanId, caller: CanAdminister, roost: Roost) -> MovePlan:
    """Let its room go. A plan that has ended stays as it is."""
    return MovePlan.of(await roost.moves.cancel(plan_id, caller.client))
