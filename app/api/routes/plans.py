"""A shop's plans."""

from collections.abc import Callable
from functools import partial
from itertools import filterfalse
from typing import Annotated, Self

from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import BaseModel

from app.api.access import CanBrowse, CanReserve, Roost
from app.api.json_route import JsonRoute
from app.api.long_replies import long_reply
from app.api.queries import ClientQuery, Limit, Paging
from app.background import paced
from app.db.paging import cursor_for
from app.errors import InvalidRequest, PanelUnavailable, PlanNotFound
from app.plans import model
from app.plans.model import Audience, PlanDocument
from app.services import Services
from app.stock.visibility import is_private, names_a_node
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


class PlanQuery(Paging, ClientQuery):
    limit: Limit = 1000


class Plan(PlanDocument):
    """A plan as it is read may be sent back as it is."""

    id: Name | None = None
    client: Name | None = None

    @classmethod
    def of(cls, plan: model.Plan) -> Self:
        return cls.model_validate(dict(plan.document) | {"id": plan.id, "client": plan.client})

    @classmethod
    def for_the_public(cls, plan: model.Plan, private_ids: frozenset[str]) -> Self:
        """Without its private locations, or the node that it is pinned to."""
        document = plan.document
        named = zip(document.locations, plan.location_ids, strict=True)
        shown = {
            "locations": tuple(name for name, its_id in named if its_id not in private_ids),
            "labels": tuple(filterfalse(names_a_node, document.labels)),
            "prefer_labels": tuple(filterfalse(names_a_node, document.prefer_labels)),
        }
        return cls.of(plan).model_copy(update=shown)


class Plans(BaseModel):
    items: list[Plan]
    next_cursor: str | None


@router.get("/plans", response_model=Plans, responses=problems())
async def list_plans(
    query: Annotated[PlanQuery, Query()], caller: CanBrowse, roost: Roost
) -> Response:
    """Oldest first. A `public` key sees only the listed ones."""
    audience = Audience.of(caller, query.client)
    after = query.position("plans") or 0
    plans = (await roost.plans.catalogue()).seen_by(audience)
    rest = [plan for plan in plans if plan.number > after]
    page, shown = rest[: query.limit], await _as_shown_to(roost, audience)
    cursor = cursor_for("plans", page[-1].number) if len(rest) > len(page) else None
    return await long_reply(paced(map(shown, page)), lambda: {"next_cursor": cursor})


@router.get("/plans/{id:path}", responses=problems(PlanNotFound))
async def get_plan(plan_id: PlanId, query: Whose, caller: CanBrowse, roost: Roost) -> Plan:
    audience = Audience.of(caller, query.client)
    plan = (await roost.plans.catalogue()).one(plan_id, audience)
    shown = await _as_shown_to(roost, audience)
    return shown(plan)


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


async def _as_shown_to(roost: Services, audience: Audience) -> Callable[[model.Plan], Plan]:
    if not audience.public:
        return Plan.of
    views, _ = await roost.views.all()
    private_ids = frozenset(view.location.id for view in views if is_private(view))
    return partial(Plan.for_the_public, private_ids=private_ids)
