"""The explain page: where a server would go, and why. Nothing is held."""

import math
from typing import Annotated

from fastapi import Response
from pydantic import Field

from app.admin.explain import Trial, try_order
from app.api.requests import NewReservation
from app.dashboard.context import Visit, Visitor, page_router
from app.dashboard.forms import CommaSeparated, Fields, Form, Large
from app.documents import checked
from app.errors import InvalidRequest, LocationNotFound
from app.values import LocationName

NODES_SHOWN = 20
SUGGESTED = {"memory": "4", "disk": "20", "cpu": "2"}

router = page_router()


class ExplainForm(Form):
    """Memory and disk in GiB, and cpu in threads."""

    location: LocationName
    memory: Annotated[Large, Field(gt=0)]
    disk: Large = 0
    cpu: Large = 0
    ports: str | None = None
    labels: CommaSeparated = ()
    egg: str | None = None
    external_id: str | None = None
    customer: str | None = None

    def to_request(self) -> NewReservation:
        request = {
            **self.model_dump(include={"location", "labels", "egg", "external_id", "customer"}),
            "memory": math.ceil(self.memory * 1024),
            "disk": math.ceil(self.disk * 1024),
            "cpu": math.ceil(round(self.cpu * 100, 6)),
            "ports": {"count": self.ports},
        }
        return checked(NewReservation, request)


@router.get("/explain")
async def explain_page(visit: Visitor) -> Response:
    asked, trial, refusal = "memory" in visit.fields, None, None
    if asked:
        try:
            trial = await _trial(visit)
        except (InvalidRequest, LocationNotFound) as error:
            refusal = error
    return await visit.page(
        "explain.html",
        refusal=refusal,
        given=visit.fields if asked else Fields(SUGGESTED | dict(visit.fields)),
        trial=trial,
        shown=NODES_SHOWN,
        names=await visit.location_names(),
    )


async def _trial(visit: Visit) -> Trial:
    form, services = ExplainForm.read(visit.fields), visit.services
    order = form.to_request().to_order()
    return await try_order(services.views, services.writer, services.rules, order)
