"""Seeing and steering placement: explain, reported load, and the strategies on offer."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Query, Response
from pydantic import BaseModel, Field

from app.admin.circuit import forget_failures
from app.admin.explain import try_order
from app.admin.load import report_load
from app.api import plan_requests
from app.api.access import CanAdminister, CanWatch, Roost
from app.api.admin_replies import Dated
from app.api.json_route import JsonRoute
from app.api.long_replies import long_reply
from app.api.queries import ClientQuery
from app.api.requests import LoadReport, NewReservation
from app.background import paced
from app.errors import LocationNotFound, NodeNotFound, PanelUnavailable, PlanNotFound
from app.placement.explanation import NodeExplanation
from app.placement.health import LOAD_LIFE
from app.plans.model import Audience
from app.policy.installed import catalogue
from app.values import Id
from app.web.problems import problems

router = APIRouter(prefix="/v1/admin", tags=["Placement"], route_class=JsonRoute)


class HoldRefusal(BaseModel):
    code: str
    detail: str


class Explanation(Dated):
    location_id: str
    node_id: int | None = Field(description="The best node; `null` when none fits.")
    refusal: HoldRefusal | None = Field(
        description="What a hold would get, even where a node fits."
    )
    nodes: list[NodeExplanation] = Field(description="Every node, best first.")


class Load(BaseModel):
    node_id: int
    load: dict[str, float]
    expires_at: datetime


class Strategy(BaseModel):
    name: str
    kind: Literal["filter", "scorer"]
    title: str
    built_in: bool
    problem: str | None = Field(description="Why a plug-in cannot be loaded.")


class Strategies(BaseModel):
    items: list[Strategy]


@router.post(
    "/explain",
    response_model=Explanation,
    responses=problems(LocationNotFound, PlanNotFound, PanelUnavailable),
)
async def explain_placement(
    body: NewReservation, query: Annotated[ClientQuery, Query()], caller: CanWatch, roost: Roost
) -> Response:
    """Where a reservation would go, and why. Nothing is held, and no random pick is made."""
    order = await plan_requests.order_for(roost, Audience.of(caller, query.client), body)
    trial = await try_order(roost.views, roost.writer, roost.rules, order)
    refusal = trial.refusal
    reply = Explanation(
        location_id=trial.location_id,
        node_id=trial.explanation.node_id,
        refusal=HoldRefusal(code=refusal.code, detail=refusal.detail) if refusal else None,
        nodes=[],
        as_of=trial.freshness.as_of,
        stale=trial.freshness.stale,
    )
    nodes = paced(trial.explanation.nodes)
    return await long_reply(nodes, lambda: reply.model_dump(exclude={"nodes"}), name="nodes")


@router.put("/nodes/{id}/load", responses=problems(NodeNotFound))
async def put_load(
    node_id: Annotated[Id, Path(alias="id")], body: LoadReport, caller: CanAdminister, roost: Roost
) -> Load:
    """Report a node's measured load. It replaces the last report, and lasts until `expires_at`."""
    figures = body.model_dump(exclude_none=True)
    reported_at = await report_load(roost.database, node_id, figures)
    return Load(node_id=node_id, load=figures, expires_at=reported_at + LOAD_LIFE)


@router.delete("/nodes/{id}/failures", status_code=204, responses=problems(NodeNotFound))
async def delete_failures(
    node_id: Annotated[Id, Path(alias="id")], caller: CanAdminister, roost: Roost
) -> None:
    """Say that a node has been repaired, which closes its circuit."""
    await forget_failures(roost.writer, node_id, actor=caller.client)


@router.get("/strategies", responses=problems())
async def list_strategies(
    caller: CanWatch, response: Response, accept_language: Annotated[str, Header()] = ""
) -> Strategies:
    """The built-in and installed filters and scorers, titled in the caller's language."""
    response.headers["Vary"] = "Accept-Language"
    entries = catalogue(accept_language)
    return Strategies(items=[Strategy.model_validate(e, from_attributes=True) for e in entries])
