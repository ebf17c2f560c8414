"""A shop's plans."""

from typing import Annotated, Self

from fastapi import APIRouter, Body, Path, Query
from pydantic import BaseModel, Field

from app.api.access import CanBrowse, CanReserve, Roost
from app.api.json_route import JsonRoute
from app.api.queries import ClientQuery, Cursor, Limit
from app.background import paced
from app.db.paging import cursor_for, position_in
from app.errors import InvalidRequest, PanelUnavailable, PlanNotFound
from app.plans import model
from app.plans.model import Audience, PlanDocument
from app.services import Services
from app.stock.visibility import is_private
from app.values import Name
from app.web.problems import problems

router = APIRouter(prefix="/v1", tags=["Plans"], route_class=JsonRoute)

PlanId = Annotated[Name, Path(alias="id", examples=["iron"])]
Whose = Annotated[ClientQuery, Query()]
_EXAMPLE = {
    "name": "Iron",
    "memory": 4096,
    "disk": 20480,
    "cpu": 200,
    "locations": ["eu"],
    "price": {"amount": "12.00", "currency": "EUR"},
}


class PlanQuery(ClientQuery):
    limit: Limit = 1000
    cursor: Cursor | None = Field(None, description="The previous page's `next_cursor`.")


class Plan(PlanDocument):
    """A plan as it is read may be sent back as it is."""

    id: Name | None = None
    client: Name | None = None

    @classmethod
    def of(cls, plan: model.Plan, hidden: frozenset[str] = frozenset()) -> Self:
        named = zip(plan.document.locations, plan.location_ids, strict=True)
        locations = tuple(name for name, location_id in named if location_id not in hidden)
        own = {"locations": locations, "id": plan.id, "client": plan.client}
        return cls.model_validate(dict(plan.document) | own)


class Plans(BaseModel):
    items: list[Plan]
    next_cursor: str | None


@router.get("/plans", responses=problems())
async def list_plans(
    query: Annotated[PlanQuery, Query()], caller: CanBrowse, roost: Roost
) -> Plans:
    """Oldest first. A `public` key sees only the listed ones."""
    audience = Audience.of(caller, query.client)
    after = position_in("plans", query.cursor, field="cursor") if query.cursor else 0
    plans = (await roost.plans.catalogue()).seen_by(audience)
    rest = [plan for plan in plans if plan.number > after]
    page, hidden = rest[: query.limit], await _hidden_locations(roost, audience)
    return Plans(
        items=[Plan.of(plan, hidden) async for plan in paced(page)],
        next_cursor=cursor_for("plans", page[-1].number) if len(rest) > len(page) else None,
    )


@router.get("/plans/{id:path}", responses=problems(PlanNotFound))
async def get_plan(plan_id: PlanId, query: Whose, caller: CanBrowse, roost: Roost) -> Plan:
    audience = Audience.of(caller, query.client)
    plan = (await roost.plans.catalogue()).one(plan_id, audience)
    return Plan.of(plan, await _hidden_locations(roost, audience))


@router.put("/plans/{id:path}", responses=problems(PanelUnavailable))
async def put_plan(
    plan_id: PlanId,
    plan: Annotated[Plan, Body(examples=[_EXAMPLE])],
    query: Whose,
    caller: CanReserve,
    roost: Roost,
) -> Plan:
    """Make or replace a plan. It changes no reservation."""
    client = Audience.of(caller, query.client).client or caller.client
    if plan.id not in (None, plan_id):
        raise InvalidRequest({"id": "differs from the id in the path"})
    if plan.client not in (None, client):
        raise InvalidRequest({"client": f"differs from {client!r}, whose plan this would be"})
    return Plan.of(await roost.plans.save(client, plan_id, plan, caller.client))


@router.delete("/plans/{id:path}", status_code=204, responses=problems(PlanNotFound))
async def delete_plan(plan_id: PlanId, query: Whose, caller: CanReserve, roost: Roost) -> None:
    """Its reservations keep their `plan` and `price`."""
    client = Audience.of(caller, query.client).client or caller.client
    await roost.plans.delete(client, plan_id, caller.client)


async def _hidden_locations(roost: Services, audience: Audience) -> frozenset[str]:
    if not audience.public:
        return frozenset()
    views, _ = await roost.views.all()
    return frozenset(view.location.id for view in views if is_private(view))
