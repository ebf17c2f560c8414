"""Query strings and path parameters."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from fastapi import Path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from app.api.requests import ServerSelector
from app.db.paging import position_in
from app.documents import Document
from app.errors import FieldConflict
from app.placement.request import RequestedServer
from app.placement.sizes import Size
from app.reservations.model import Risk, Status
from app.reservations.search import Filters
from app.values import Amount, Id, LocationName, Name, PositiveAmount, Whole, scrubbed

# Characters that Postgres cannot store are replaced, so that such a path is a 404 and not a 422.
LocationPath = Annotated[
    str,
    Path(description="A location's id or short name.", examples=["eu"]),
    AfterValidator(scrubbed),
    AfterValidator(str.strip),
]
ReservationPath = Annotated[str, Path(alias="id"), AfterValidator(scrubbed)]


def _risk_filter(value: object, parse: Callable[[object], object]) -> object:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError(f"must be true, false or one of {', '.join(Risk)}") from None


def _moment(value: object) -> datetime:
    """Read a time or a date, in UTC unless it says otherwise. An unescaped + arrives as a space."""
    try:
        moment = datetime.fromisoformat(
            re.sub(r"(:[\d.]+) (?=\d\d:?\d\d$)", r"\1+", str(value).upper())
        )
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("must be like 2030-01-31 or 2030-01-31T18:00:00Z") from None


Moment = Annotated[datetime, BeforeValidator(_moment)]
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


class ReservationFilters(Parameters):
    external_id: Name | None = None
    customer: Name | None = None
    status: Status | None = None
    plan: Name | None = None

    def filters(self, client: str | None) -> Filters:
        return Filters(client, self.external_id, self.customer, self.status, plan=self.plan)


class Paging(Parameters):
    limit: Limit = 50
    cursor: Cursor | None = Field(None, description="The previous page's `next_cursor`.")

    def position(self, listing: str) -> int | None:
        """Where the previous page of this list ended, if there was one."""
        return position_in(listing, self.cursor, field="cursor") if self.cursor else None


class ReservationQuery(Paging, ReservationFilters):
    pass


class AdminReservationFilters(ReservationFilters):
    client: Name | None = None
    location: LocationName | None = None
    node_id: Id | None = None
    at_risk: RiskFilter | None = Field(None, description="`true` for any risk, or one by name.")
    shortfall: bool | None = Field(None, description="Whether it is an unresolved shortfall.")
    since: Moment | None = Field(None, description="Made at or after this time, or UTC date.")
    until: Moment | None = Field(None, description="Made before this time, or UTC date.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.until < self.since:
            raise FieldConflict("until", "must not be before since")
        return self

    def admin_filters(self, location_id: str | None) -> Filters:
        own = {
            name: getattr(self, name)
            for name in ("node_id", "at_risk", "shortfall", "since", "until")
        }
        return replace(self.filters(self.client), location_id=location_id, **own)


class AdminReservationQuery(AdminReservationFilters, ReservationQuery):
    pass


class EventQuery(Parameters):
    after: Cursor | None = Field(None, description="The previous page's `next_cursor`.")
    type: Name | None = None
    reservation_id: Name | None = None
    limit: Limit = 100

    @property
    def position(self) -> int:
        return position_in("events", self.after, field="after") if self.after else 0


class AdminEventQuery(EventQuery):
    actor: Name | None = Field(None, description="A key's client, `cli`, `gateway` or `roost`.")
