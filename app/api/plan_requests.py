"""Completing a request that names a plan with what that plan supplies."""

from collections.abc import Sequence
from dataclasses import replace

from app.api.requests import NewBatch, NewReservation, QuoteRequest
from app.errors import InvalidRequest, LocationNotFound, PlanNotFound
from app.keys.roles import Caller
from app.plans.model import Audience, Catalogue, Plan
from app.reservations.commands.create import CreateHolds, Order
from app.reservations.idempotency import Attempt
from app.reservations.location_view import LocationView
from app.reservations.service import Created
from app.services import Services
from app.stock.quotes import Question
from app.stock.visibility import require_no_node


async def hold(
    roost: Services, caller: Caller, body: NewReservation | NewBatch, attempt: Attempt | None
) -> Created:
    """Hold a server or a cart. A repeat is replayed, whatever has become of its plans."""
    own = Audience(caller.client)
    try:
        if isinstance(body, NewBatch):
            orders = [
                await order_for(roost, own, item, f"items.{index}.")
                for index, item in enumerate(body.items)
            ]
            command = body.to_command(caller.client, orders)
        else:
            command = CreateHolds(caller.client, [await order_for(roost, own, body)])
    except (PlanNotFound, LocationNotFound, InvalidRequest):
        if not await roost.reservations.has_answered(attempt):
            raise
        command = CreateHolds(caller.client, [])  # It is never run.
    return await roost.reservations.hold(command, attempt)


async def order_for(
    roost: Services, audience: Audience, body: NewReservation, path: str = ""
) -> Order:
    """`path` is put before the name of a field at fault."""
    if body.plan is None:
        return body.to_order()
    plan = (await roost.plans.catalogue()).one(body.plan, audience)
    if body.location is not None:
        await _require_sold_in(roost, plan, body.location, f"{path}location")
    elif len(set(plan.location_ids)) == 1:
        body = body.model_copy(update={"location": plan.location_ids[0]})
    else:
        reason = "is required, unless the plan lists just one"
        raise InvalidRequest({f"{path}location": reason})
    return replace(body.over(plan).to_order(), plan=plan.id, price=plan.document.price)


async def require_plan_allows(
    roost: Services, caller: Caller, reservation_id: str, location: str
) -> None:
    """Refuse to take a hold to a location where its plan, if that still exists, is not sold."""
    held = await roost.search.one(reservation_id, caller)
    if held.plan and (plan := (await roost.plans.catalogue()).get(held.client, held.plan)):
        await _require_sold_in(roost, plan, location, "location", or_in=held.ordered_location_id)


async def questions_for(
    roost: Services, audience: Audience, body: QuoteRequest, views: Sequence[LocationView]
) -> list[Question]:
    """Each quoted plan with its locations: those of `views` where it is sold."""
    has_plans = any(quoted.plan for quoted in body.plans)
    catalogue = await roost.plans.catalogue() if has_plans else Catalogue()
    questions = []
    for number, quoted in enumerate(body.plans):
        if audience.public:
            require_no_node(quoted.labels, f"plans.{number}.labels")
        sold_in = views
        if quoted.plan:
            plan = catalogue.one(quoted.plan, audience)
            quoted = quoted.over(plan)
            sold_in = [view for view in views if plan.is_sold_in(view.location.id)]
            for index, location in enumerate(body.locations if sold_in != views else ()):
                await _require_sold_in(roost, plan, location, f"locations.{index}")
        questions.append(Question(quoted.name or quoted.plan or "", quoted.to_requested(), sold_in))
    return questions


async def _require_sold_in(
    roost: Services, plan: Plan, reference: str, field: str, *, or_in: str | None = None
) -> None:
    if not plan.is_sold_in(reference):
        location, _ = await roost.views.find(reference)
        if not plan.is_sold_in(location.id) and location.id != or_in:
            raise InvalidRequest({field: f"is not one where the plan {plan.id!r} is sold"})
