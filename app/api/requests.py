"""The models of request bodies."""

import hashlib
import json
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from app.documents import Document
from app.errors import FieldConflict
from app.keys.roles import Caller
from app.placement.policy import LoadPercent
from app.placement.port_options import Ports
from app.placement.request import RequestedServer
from app.placement.rules import RuleKind
from app.placement.sizes import RESOURCES, Size
from app.plans.model import Plan
from app.reservations.commands.create import CreateHolds, Order
from app.reservations.commands.edit import Edit
from app.reservations.commands.upgrade import ServerReference, Upgrade
from app.reservations.model import DEFAULT_TTL, LONGEST_LIFE, Colocation
from app.values import (
    Amount,
    Id,
    JsonObject,
    Labels,
    LocationName,
    Name,
    PositiveAmount,
    Textual,
    Whole,
)

LARGEST_CART = 20
MOST_PLANS = 100


def _timestamp(value: object) -> datetime:
    """Parse an RFC 3339 time. Pydantic would also take a number, and read 3600 as in 1970."""
    try:
        moment = datetime.fromisoformat(value.upper()) if isinstance(value, str) else None
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError("must be an RFC 3339 time with its offset, like 2026-12-25T04:00:00Z")
    return moment


Ttl = Annotated[int, Field(ge=1, le=int(LONGEST_LIFE.total_seconds())), Whole]
Timestamp = Annotated[datetime, BeforeValidator(_timestamp)]
DEFAULT_TTL_SECONDS = int(DEFAULT_TTL.total_seconds())


class Body(Document):
    def fingerprint(self, route: str) -> str:
        """Return a hash that tells a retry from another request with the same idempotency key.

        Defaults are left out, so a field that a later release adds changes no stored fingerprint.
        """
        text = json.dumps([route, self.normalized()], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def normalized(self) -> object:
        return self.model_dump(mode="json", exclude_defaults=True)


def _given_or_planned(value: object, info: ValidationInfo) -> object:
    if value is None and "plan" in info.data and info.data["plan"] is None:
        raise ValueError("is required")
    return value


# For a field that may be left out only if a `plan` is named.
Plannable = AfterValidator(_given_or_planned), Field(validate_default=True)
PLANNED_FIELDS = frozenset({*RESOURCES, "labels", "prefer_labels", "egg"})


class Sized(Body):
    plan: Name | None = Field(None, description="One of your plans, to supply what is left out.")
    memory: Annotated[PositiveAmount | None, *Plannable] = Field(
        None, description="MiB. Required without a `plan`."
    )
    disk: Annotated[Amount | None, *Plannable] = Field(
        None, description="MiB; 0 is unlimited. Required without a `plan`."
    )
    cpu: Amount = Field(0, description="Percent of one thread; 0 is unlimited.")
    ports: Ports = Ports()
    labels: Labels = Field((), description="The node must have all of these.")
    prefer_labels: Labels = Field((), description="Nodes with more of these are preferred.")
    egg: Id | None = Field(None, description="Brings in the policy's `eggs.<id>`.")

    @model_validator(mode="after")
    def _ports_can_be_met(self) -> Self:
        if self.egg is None and self.plan is None:  # Either may yet fill the gaps.
            self.ports.to_request()
        return self

    def normalized(self) -> object:
        """Add which fields were given, where a plan or an egg's policy supplies the others."""
        given = self.ports.model_fields_set if self.egg or self.plan else set()
        if self.plan:
            given = {f"ports.{key}" for key in given} | (self.model_fields_set & PLANNED_FIELDS)
        return super().normalized(), sorted(given)

    def over(self, plan: Plan) -> Self:
        """This request, with the plan's values for what it leaves out."""
        document = plan.document
        supplied = {key: getattr(document, key) for key in PLANNED_FIELDS - self.model_fields_set}
        return self.model_copy(update={**supplied, "ports": self.ports.over(document.ports)})

    def to_requested(self) -> RequestedServer:
        assert self.memory is not None, "a request that names a plan is completed first"
        size = Size(self.memory, self.cpu, self.disk or 0)
        return RequestedServer(size, self.ports, self.labels, self.prefer_labels, self.egg)


def _example(**fields: object) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [json.loads(json.dumps(fields))]})


class NewReservation(Sized):
    model_config = _example(location="eu", memory=4096, disk=20480, cpu=200, customer="c-77")

    location: Annotated[LocationName | None, *Plannable] = Field(
        None, description="A location's id or short name. Required, unless the `plan` has just one."
    )
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    external_id: Name | None = Field(None, description="What the panel's server will be given.")
    customer: Name | None = None
    metadata: JsonObject = Field(default_factory=dict)
    wait_seconds: Ttl | None = Field(
        None, description="If nothing fits, wait in line for this long. Not for an item of a cart."
    )

    def to_order(self) -> Order:
        assert self.location is not None, "a request that names a plan is completed first"
        ttl = timedelta(seconds=self.ttl_seconds)
        return Order(
            self.location,
            self.to_requested(),
            ttl,
            self.external_id,
            self.customer,
            self.metadata,
            timedelta(seconds=self.wait_seconds) if self.wait_seconds else None,
        )


class CartRule(Body):
    """Keeps a cart's items on one node or on different ones, in later edits and moves too."""

    kind: Literal["together", "separate"]
    strict: bool = True


class NewBatch(Body):
    model_config = _example(
        items=[
            {"location": "eu", "memory": 4096, "disk": 20480},
            {"location": "us", "memory": 1024, "disk": 5120, "ports": {"count": 2}},
        ]
    )

    items: list[NewReservation] = Field(min_length=1, max_length=LARGEST_CART)
    colocation: CartRule | None = None

    @model_validator(mode="after")
    def _none_waits(self) -> Self:
        for number, item in enumerate(self.items):
            if item.wait_seconds:
                reason = "is only for a single hold: a cart is held whole, or not at all"
                raise FieldConflict(f"items.{number}.wait_seconds", reason)
        return self

    def normalized(self) -> object:
        return super().normalized(), [item.normalized() for item in self.items]

    def to_command(self, client: str, orders: list[Order]) -> CreateHolds:
        rule = self.colocation
        colocation = Colocation(RuleKind(rule.kind), rule.strict) if rule else None
        return CreateHolds(client, orders, colocation)


class QuotedPlan(Sized):
    name: Annotated[Name | None, *Plannable] = Field(
        None, description="What the reply calls it. Required without a `plan`."
    )


class QuoteRequest(Body):
    model_config = _example(plans=[{"name": "Iron", "memory": 4096, "cpu": 200, "disk": 20480}])

    plans: list[QuotedPlan] = Field(min_length=1, max_length=MOST_PLANS)
    locations: list[LocationName] = Field(
        default_factory=list, max_length=100, description="Ids or names; none means all."
    )


class Confirmation(Body):
    model_config = _example(external_id="1042")

    external_id: Name | None = None


class Extension(Body):
    model_config = _example(ttl_seconds=1800)

    ttl_seconds: Ttl | None = Field(None, description="From now. The default is 900.")
    expires_at: Timestamp | None = None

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


class Abandonment(Cancellation):
    model_config = _example(reason="the payment failed")


class Amendment(Body):
    """What is left out stays as it is. `ports`, `metadata` and the lists are replaced whole."""

    model_config = _example(memory=8192)

    memory: PositiveAmount | None = None
    disk: Amount | None = None
    cpu: Amount | None = None
    ports: Ports | None = None
    external_id: Name | None = None
    metadata: JsonObject | None = None
    location: LocationName | None = Field(None, description="A location's id or short name.")
    egg: Id | None = None
    labels: Labels | None = None
    prefer_labels: Labels | None = None
    customer: Name | None = None

    def to_command(self, reservation_id: str, caller: Caller) -> Edit:
        amounts = self.model_dump(include=set(RESOURCES), exclude_none=True)
        others = {name: value for name, value in self if name not in RESOURCES}
        return Edit(reservation_id, caller, amounts, **others)


class Relocation(Body):
    model_config = _example(failed=True, from_node_id=1)

    failed: bool = Field(False, description="The node failed to create the server.")
    from_node_id: Id | None = Field(None, description="If it has left this node, do nothing.")


class LoadReport(Body):
    """Measured percentages."""

    model_config = _example(cpu=63.5, memory=71)

    cpu: LoadPercent | None = None
    memory: LoadPercent | None = None
    disk: LoadPercent | None = None
    network: LoadPercent | None = None


class ServerSelector(Body):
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


class NewUpgrade(ServerSelector):
    """The amounts are the server's new totals."""

    model_config = _example(server_id=1, memory=8192, cpu=300, disk=40960)

    memory: Amount
    cpu: Amount
    disk: Amount
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    customer: Name | None = None
    metadata: JsonObject = Field(default_factory=dict)

    def to_command(self, caller: Caller) -> Upgrade:
        size, ttl = Size(self.memory, self.cpu, self.disk), timedelta(seconds=self.ttl_seconds)
        return Upgrade(
            caller.client, self.server, size, ttl, self.customer, self.metadata, caller.confined_to
        )
