"""What callers may send."""

import hashlib
import json
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from app.errors import FieldConflict
from app.placement.ports import PortRange, PortRequest
from app.placement.sizes import RESOURCES, Size
from app.placement.survey import Want
from app.reservations.commands.hold import Order
from app.reservations.commands.upgrade import ServerReference, Upgrade
from app.reservations.model import DEFAULT_TTL, LONGEST_LIFE
from app.values import (
    Amount,
    Document,
    Id,
    Name,
    PositiveAmount,
    Table,
    Textual,
    Whole,
    storable,
    text_or_number,
)

LARGEST_METADATA = 16 * 1024
LARGEST_CART = 20
MOST_PORTS = 100
MOST_PLANS = 100


def _storable_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise ValueError("has a number that is too large") from None
    # JSON escapes a NUL, and an escaped backslash may be followed by the same five characters.
    storable(text.replace("\\\\", "").replace("\\u0000", "\x00"))
    if len(text.encode()) > LARGEST_METADATA:
        raise ValueError(f"must be at most {LARGEST_METADATA} bytes as JSON")
    return metadata


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(value.upper()) if isinstance(value, str) else None
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError("must be an RFC 3339 time with its offset, like 2026-12-25T04:00:00Z")
    return moment


Metadata = Annotated[dict[str, Any], Table, AfterValidator(_storable_metadata)]
Ttl = Annotated[int, Field(ge=1, le=int(LONGEST_LIFE.total_seconds())), Whole]
Moment = Annotated[datetime, BeforeValidator(_moment)]
LocationName = Annotated[str, Field(min_length=1, max_length=255), Textual]
Range = Annotated[
    PortRange,
    PlainValidator(
        lambda value: PortRange.parse(text_or_number(value)), json_schema_input_type=str
    ),
    PlainSerializer(str, return_type=str),
]
DEFAULT_TTL_SECONDS = int(DEFAULT_TTL.total_seconds())


class Body(Document):
    @model_validator(mode="before")
    @classmethod
    def _null_means_left_out(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}

    def fingerprint(self) -> str:
        """Equal for requests that mean the same. Fields added later leave it as it is."""
        meaning = [type(self).__name__, self.model_dump(mode="json", exclude_defaults=True)]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()


class Ports(Body):
    """All ports share one IP, and the first is the server's primary."""

    count: Annotated[int, Field(ge=0, le=MOST_PORTS), Whole] = 1
    ranges: tuple[Range, ...] = Field((), max_length=MOST_PORTS, examples=[["25565-25600"]])
    adjacent: bool = Field(False, description="Consecutive port numbers.")
    per_range: bool = Field(False, description="One port from each range, in place of `count`.")
    dedicated_ip: bool = Field(False, description="An IP that no other server or hold uses.")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.per_range and not self.ranges:
            raise FieldConflict("ranges", "is required with per_range")
        if self.dedicated_ip and not self.per_range and self.count == 0:
            raise FieldConflict("count", "must be 1 or more with dedicated_ip")
        return self

    def to_request(self) -> PortRequest:
        count = len(self.ranges) if self.per_range else self.count
        return PortRequest(count, self.ranges, self.adjacent, self.per_range, self.dedicated_ip)


class Sized(Body):
    memory: PositiveAmount = Field(description="MiB.")
    disk: Amount = Field(description="MiB; 0 is unlimited.")
    cpu: Amount = Field(0, description="Percent of one thread; 0 is unlimited.")
    ports: Ports = Ports()

    def to_want(self) -> Want:
        return Want(Size(self.memory, self.cpu, self.disk), self.ports.to_request())


def _example(**fields: object) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [json.loads(json.dumps(fields))]})


class NewReservation(Sized):
    model_config = _example(location="eu", memory=4096, disk=20480, cpu=200, customer="c-77")

    location: LocationName = Field(description="A location's id or short name.")
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    external_id: Name | None = Field(None, description="What the panel's server will be given.")
    customer: Name | None = None
    metadata: Metadata = Field(default_factory=dict)

    def to_order(self) -> Order:
        ttl = timedelta(seconds=self.ttl_seconds)
        return Order(
            self.location, self.to_want(), ttl, self.external_id, self.customer, self.metadata
        )


class NewBatch(Body):
    model_config = _example(
        items=[
            {"location": "eu", "memory": 4096, "disk": 20480},
            {"location": "us", "memory": 1024, "disk": 5120, "ports": {"count": 2}},
        ]
    )

    items: list[NewReservation] = Field(min_length=1, max_length=LARGEST_CART)


class Plan(Sized):
    name: Name


class QuoteRequest(Body):
    model_config = _example(plans=[{"name": "Iron", "memory": 4096, "cpu": 200, "disk": 20480}])

    plans: list[Plan] = Field(min_length=1, max_length=MOST_PLANS)
    locations: list[LocationName] = Field(
        default_factory=list, max_length=100, description="Ids or names; none means all."
    )


class Confirmation(Body):
    model_config = _example(external_id="1042")

    external_id: Name | None = None


class Extension(Body):
    model_config = _example(ttl_seconds=1800)

    ttl_seconds: Ttl | None = Field(None, description="From now. The default is 900.")
    expires_at: Moment | None = None

    @model_validator(mode="after")
    def _one_deadline(self) -> Self:
        if self.ttl_seconds and self.expires_at:
            raise FieldConflict("expires_at", "cannot be given together with ttl_seconds")
        return self

    @property
    def until(self) -> datetime | timedelta:
        return self.expires_at or timedelta(seconds=self.ttl_seconds or DEFAULT_TTL_SECONDS)


class Cancellation(Body):
    model_config = _example(reason="removed from the cart")

    reason: Annotated[str, Field(max_length=1000), Textual] | None = None


class Amendment(Body):
    """What is left out stays as it is. `ports` and `metadata` are replaced whole."""

    model_config = _example(memory=8192)

    memory: PositiveAmount | None = None
    disk: Amount | None = None
    cpu: Amount | None = None
    ports: Ports | None = None
    external_id: Name | None = None
    metadata: Metadata | None = None

    @property
    def amounts(self) -> dict[str, int]:
        return self.model_dump(include=set(RESOURCES), exclude_none=True)


class Relocation(Body):
    model_config = _example(failed=True)

    failed: bool = Field(False, description="The node failed to create the server.")


class NamesServer(Body):
    server_id: Id | None = None
    external_id: Name | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if (self.server_id is None) == (self.external_id is None):
            raise FieldConflict("server_id", "or external_id is required, but not both")
        return self

    @property
    def server(self) -> ServerReference:
        return ServerReference(self.server_id, self.external_id)


class NewUpgrade(NamesServer):
    """The amounts are the server's new totals."""

    model_config = _example(server_id=1, memory=8192, cpu=300, disk=40960)

    memory: Amount
    cpu: Amount
    disk: Amount
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    customer: Name | None = None
    metadata: Metadata = Field(default_factory=dict)

    def to_command(self, client: str) -> Upgrade:
        size, ttl = Size(self.memory, self.cpu, self.disk), timedelta(seconds=self.ttl_seconds)
        return Upgrade(client, self.server, size, ttl, self.customer, self.metadata)
