"""Query strings and path parameters."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Path
from pydantic import AfterValidator, Field, ValidationError, WrapValidator, model_validator

from app.api.requests import LocationName, ServerSelector
from app.db.paging import position_in
from app.documents import Document
from app.placement.request import RequestedServer
from app.placement.sizes import Size
from app.reservations.model import Risk, Status
from app.reservations.search import Filters
from app.values import Amount, Id, Name, PositiveAmount, Whole, scrubbed

# Characters that Postgres cannot store are replaced, so that such a path is a 404 and not a 422.
LocationPath = Annotated[
    str,
    Path(description="A location's id or short name.", examples=["eu"]),
    AfterValidator(scrubbed),
]
ReservationPath = Annotated[str, Path(alias="id"), AfterValidator(scrubbed)]


def _risk_filter(value: object, parse: Callable[[object], object]) -> object:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError(f"must be true, false or one of {', '.join(Risk)}") from None


RiskFilter = Annotated[Risk | bool, WrapValidator(_risk_filter)]
Cursor = Annotated[str, Field(max_length=100)]
Limit = Annotated[int, Field(ge=1, le=1000), Whole]


class Parameters(Document):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_left_out(cls, value: Any) -> Any:
        """Drop empty parameters, which forms send, and `_`, which jQuery adds to defeat caches."""
        return {name: given for name, given in value.items() if given != "" and name != "_"}


class FreshQuery(Parameters):
    fresh: bool = Field(False, description="First wait for a new poll of the panel.")


class ClientQuery(Parameters):
    client: Name | None = Field(None, description="Whose plans, for a `viewer` or `admin` key.")


class PricePageQuery(FreshQuery, ClientQuery):
    pass


class AvailabilityQuery(FreshQuery):
    memory: PositiveAmount | None = None
    cpu: Amount | None = None
    disk: Amount | None = None
    exclude: Name | None = Field(None, description="One of your holds, to be counted as free.")
    labels: Name | None = Field(None, description="Comma-separated; as in a hold.")
    egg: Id | None = None

    def to_requested(self) -> RequestedServer:
        size = Size(self.memory or 1, self.cpu or 0, 1 if self.disk is None else self.disk)
        labels = list(filter(str.strip, (self.labels or "").split(",")))
        return RequestedServer(size, labels=labels, egg=self.egg)


class ServerQuery(Parameters, ServerSelector):
    pass


class ReservationQuery(Parameters):
    external_id: Name | None = None
    customer: Name | None = None
    status: Status | None = None
    plan: Name | None = None
    limit: Limit = 50
    cursor: Cursor | None = Field(None, description="The previous page's `next_cursor`.")

    @property
    def before(self) -> int | None:
        return position_in("reservations", self.cursor, field="cursor") if self.cursor else None

    def filters(self, client: str | None) -> Filters:
        return Filters(client, self.external_id, self.customer, self.status, plan=self.plan)


class AdminReservationQuery(ReservationQuery):
    client: Name | None = None
    location: LocationName | None = None
    node_id: Id | None = None
    at_risk: RiskFilter | None = Field(None, description="`true` for any risk, or one by name.")


class EventQuery(Parameters):
    after: Cursor | None = Field(None, description="The previous page's `next_cursor`.")
    type: Name | None = None
    reservation_id: Name | None = None
    limit: Limit = 100

    @property
    def position(self) -> int:
        return position_in("events", self.after, field="after") if self.after else 0
