"""The explain page: where a server would go, and why. Nothing is held."""

import math
from typing import Annotated

from fastapi import Response
from pydantic import Field

from app.api.requests import NewReservation
from app.dashboard.context import Visit, Visitor, names_of, page_router
from app.dashboard.forms import Form, ShortText, checked
from app.errors import InvalidRequest, LocationNotFound
from app.placement.explanation import Explanation, explain
from app.placement.filtering import FilterResult
from app.values import MAX_AMOUNT, Number

NODES_SHOWN = 20
SUGGESTED = {"memory": "4", "disk": "20", "cpu": "2"}

Large = Annotated[float, Field(ge=0, le=MAX_AMOUNT // 1024), Number]

router = page_router()


class ExplainForm(Form):
    """Memory and disk in GiB, and cpu in threads."""

    location: str
    memory: Annotated[Large, Field(gt=0)]
    disk: Large = 0
    cpu: Large = 0
    ports: str | None = None
    labels: ShortText = ""
    egg: str | None = None
    external_id: str | None = None

    def to_request(self) -> NewReservation:
        request = {
            **self.model_dump(include={"location", "egg", "external_id"}),
            "memory": math.ceil(self.memory * 1024),
            "disk": math.ceil(self.disk * 1024),
            "cpu": math.ceil(round(self.cpu * 100, 6)),
            "ports": {"count": self.ports},
            "labels": [label.strip() for label in self.labels.split(",") if label.strip()],
        }
        return checked(NewReservation, request)


@router.get("/explain")
async def explain_page(visit: Visitor) -> Response:
    asked, answer, problem = "memory" in visit.fields, None, None
    if asked:
        try:
            answer = await _answer(visit)
        except (InvalidRequest, LocationNotFound) as refusal:
            problem = refusal
    return await visit.page(
        "explain.html",
        problem.status if problem else 200,
        given=visit.fields if asked else SUGGESTED | dict(visit.fields),
        answer=answer,
        problem=problem,
        shown=NODES_SHOWN,
        names=names_of(await visit.views()),
    )


async def _answer(visit: Visit) -> Explanation:
    request = ExplainForm.read(visit.fields).to_request()
    view, _ = await visit.services.views.one(request.to_order().location)
    constraints = await visit.services.rules.constraints(request.external_id)
    return explain(FilterResult(view.fleet, request.to_requested().under(view.policy), constraints))
