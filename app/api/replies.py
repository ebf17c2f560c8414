"""What storefronts get back."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from app.db.paging import cursor_for
from app.placement.sizes import Limits
from app.reservations import model
from app.reservations.model import Kind, Risk, Shortfall, Status
from app.reservations.search import Found

LocationId = Annotated[str, Field(examples=["1"])]


class Location(BaseModel):
    location_id: LocationId
    name: str
    description: str | None
    has_capacity: bool


class Locations(BaseModel):
    items: list[Location]


class Maxima(BaseModel):
    """`null` means unchecked."""

    max_memory: int | None = Field(examples=[16384])
    max_cpu: int | None = Field(examples=[800])
    max_disk: int | None = Field(examples=[204800])

    @staticmethod
    def fields_of(largest: Limits) -> dict[str, Any]:
        return {f"max_{resource}": amount for resource, amount in largest._asdict().items()}


class ResourceCapacity(BaseModel):
    memory: bool
    cpu: bool
    disk: bool


class Availability(Maxima):
    """Each maximum is what one real node can grant together with the query's other amounts."""

    location_id: LocationId
    has_capacity: bool
    node_count: int
    resource_capacity: ResourceCapacity
    fits: bool | None = Field(description="`null` without `memory`.")
    remaining: int | None = Field(description="How many could be held, up to 100.")
    as_of: datetime | None = Field(description="When the panel was last polled.")


class Quote(BaseModel):
    plan: str
    location_id: LocationId
    fits: bool
    remaining: int


class Quotes(BaseModel):
    items: list[Quote]


class Allocation(BaseModel):
    id: int = Field(description="What the panel's `allocation` takes.", examples=[311])
    ip: str = Field(examples=["192.0.2.10"])
    port: int = Field(examples=[25565])


class Reservation(BaseModel):
    id: str = Field(examples=["res_919d6684746ec09f81c10ae5"])
    client: str = Field(examples=["shop"])
    kind: Kind
    status: Status
    location_id: LocationId
    node_id: int
    memory: int = Field(examples=[4096])
    cpu: int = Field(examples=[200])
    disk: int = Field(examples=[20480])
    allocations: list[Allocation]
    labels: list[str]
    prefer_labels: list[str]
    egg: int | None
    external_id: str | None = Field(examples=["1042"])
    customer: str | None = Field(examples=["c-77"])
    metadata: dict[str, Any]
    server_id: int | None
    at_risk: Risk | None
    shortfall_at: datetime | None = Field(description="When it was paid for, and could not go on.")
    shortfall: Shortfall | None = Field(description="Why not, until that is resolved.")
    expires_at: datetime | None
    paid_at: datetime | None = Field(description="Its first `confirm`, even a refused one.")
    confirmed_at: datetime | None
    created_at: datetime

    @classmethod
    def of(cls, hold: model.Reservation, **more: Any) -> Self:
        shaped = {
            **hold.size._asdict(),
            "allocations": [allocation._asdict() for allocation in hold.allocations],
            "labels": sorted(hold.labels),
            "prefer_labels": sorted(hold.prefer_labels),
            **more,
        }
        return cls(
            **shaped, **{name: getattr(hold, name) for name in cls.model_fields.keys() - shaped}
        )


class Batch(BaseModel):
    items: list[Reservation]


class Reservations(Batch):
    next_cursor: str | None

    @classmethod
    def of(cls, found: Found) -> Self:
        cursor = cursor_for("reservations", found.resume_before) if found.resume_before else None
        return cls(items=list(map(Reservation.of, found.reservations)), next_cursor=cursor)
