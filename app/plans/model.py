"""A plan, as a shop writes it and as Roost keeps it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, field_serializer, model_validator

from app.documents import Document
from app.errors import Forbidden, InvalidRequest, PlanNotFound
from app.keys.roles import Caller
from app.placement.port_options import Ports
from app.placement.request import RequestedServer
from app.placement.sizes import Size
from app.plans.prices import Price
from app.values import Amount, Id, Labels, LocationName, Name, PositiveAmount

MOST_LOCATIONS = 100


class PlanDocument(Document):
    name: Name
    memory: PositiveAmount = Field(description="MiB.")
    disk: Amount = Field(description="MiB; 0 is unlimited.")
    cpu: Amount = Field(0, description="Percent of one thread; 0 is unlimited.")
    ports: Ports = Ports()
    labels: Labels = Field((), description="The node must have all of these.")
    prefer_labels: Labels = Field((), description="Nodes with more of these are preferred.")
    egg: Id | None = Field(None, description="Brings in the policy's `eggs.<id>`.")
    locations: tuple[LocationName, ...] = Field(
        (), max_length=MOST_LOCATIONS, description="Ids or names; none means all."
    )
    price: Price | None = None
    listed: bool = Field(True, description="Whether a `public` key sees it.")

    @model_validator(mode="after")
    def _ports_can_be_met(self) -> Self:
        if self.egg is None:  # With an egg, the policy may yet fill the gaps.
            self.ports.to_request()
        return self

    @field_serializer("ports")
    def _only_the_keys_given(self, ports: Ports) -> dict[str, Any]:
        """With an egg the other keys come from the policy, so their defaults must not be shown."""
        return ports.model_dump(mode="json", exclude_unset=True)

    def to_requested(self) -> RequestedServer:
        size = Size(self.memory, self.cpu, self.disk)
        return RequestedServer(size, self.ports, self.labels, self.prefer_labels, self.egg)


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    client: str
    id: str
    document: PlanDocument
    location_ids: tuple[str, ...]  # what `document.locations` meant, so that a rename is harmless
    number: int  # given in order, as plans are first saved
    stamp: int  # random, and new at every change

    def is_sold_in(self, location_id: str) -> bool:
        return not self.location_ids or location_id in self.location_ids


@dataclass(frozen=True, slots=True)
class Audience:
    """Which plans a caller sees."""

    client: str | None = None  # None for every client's
    public: bool = False  # and so only the listed ones

    @classmethod
    def of(cls, caller: Caller, client: str | None = None) -> Self:
        """`client` narrows what a viewer or an admin sees. Any other key has only its own."""
        if client is not None and caller.confined_to not in (None, client):
            raise Forbidden("Only a viewer or an admin key may name another client.")
        return cls(client or caller.confined_to, caller.is_public)

    def sees(self, plan: Plan) -> bool:
        return self.client in (None, plan.client) and (plan.document.listed or not self.public)


class Catalogue:
    """Every client's plans at one moment, oldest first. It never changes."""

    def __init__(self, plans: Iterable[Plan] = ()) -> None:
        self.plans = sorted(plans, key=lambda plan: plan.number)
        self.stamp = sum(plan.stamp for plan in self.plans)
        self._by_id: dict[str, list[Plan]] = {}
        for plan in self.plans:
            self._by_id.setdefault(plan.id, []).append(plan)

    def seen_by(self, audience: Audience) -> list[Plan]:
        return list(filter(audience.sees, self.plans))

    def get(self, client: str, plan_id: str) -> Plan | None:
        return next((plan for plan in self._by_id.get(plan_id, ()) if plan.client == client), None)

    def named(self, plan_id: str, audience: Audience) -> list[Plan]:
        """The plans with this id: one, unless the audience sees several clients'."""
        if not (found := list(filter(audience.sees, self._by_id.get(plan_id, ())))):
            raise not_found(plan_id)
        return found

    def one(self, plan_id: str, audience: Audience) -> Plan:
        found = self.named(plan_id, audience)
        if len(found) > 1:
            raise InvalidRequest({"client": f"is needed, as several have a plan {plan_id!r}"})
        return found[0]


def not_found(plan_id: str) -> PlanNotFound:
    return PlanNotFound(f"There is no plan {plan_id!r}.")
