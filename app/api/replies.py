"""What storefronts get back."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, PlainSerializer

from app.db.paging import cursor_for
from app.inventory.rows import Server
from app.placement.ports import PortRequest
from app.placement.sizes import Limits
from app.reservations import model
from app.reservations.model import Kind, Risk, Shortfall, Status
from app.reservations.search import Found

LocationId = Annotated[str, Field(examples=["1"])]
# Parsed only as it is sent, so that a page of reservations never has all of theirs parsed at once.
ObjectAsText = Annotated[str, PlainSerializer(json.loads, return_type=dict[str, Any])]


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


class RequestedPorts(BaseModel):
    """As a hold or a `PATCH` takes them, with what the policy added for the egg."""

    count: int = Field(examples=[1])
    ranges: list[str] = Field(examples=[["25565-25600"]])
    adjacent: bool
    per_range: bool
    dedicated_ip: bool

    @staticmethod
    def fields_of(ports: PortRequest) -> dict[str, Any]:
        return {
            "count": ports.count,
            "ranges": list(map(str, ports.ranges)),
            "adjacent": ports.adjacent,
            "per_range": ports.per_range,
            "dedicated_ip": ports.dedicated_ip,
        }


class ServerState(BaseModel):
    """A server as the panel had it when it was last read."""

    status: str | None = Field(description="The panel's own; `null` for one in good order.")
    node_id: int
    memory: int = Field(examples=[4096])
    cpu: int = Field(examples=[200])
    disk: int = Field(examples=[20480])

    @staticmethod
    def of(server: Server) -> "ServerState":
        return ServerState(status=server.status, node_id=server.node_id, **server.size._asdict())


class Reservation(BaseModel):
    id: str = Field(examples=["res_919d6684746ec09f81c10ae5"])
    client: str = Field(examples=["shop"])
    kind: Kind
    status: Status
    location_id: LocationId
    node_id: int | None = Field(description="`null` for one that was made to wait, until its turn.")
    memory: int = Field(examples=[4096])
    cpu: int = Field(examples=[200])
    disk: int = Field(examples=[20480])
    ports: RequestedPorts
    allocations: list[Allocation]
    labels: list[str]
    prefer_labels: list[str]
    egg: int | None
    external_id: str | None = Field(examples=["1042"])
    customer: str | None = Field(examples=["c-77"])
    metadata: ObjectAsText
    server_id: int | None
    server: ServerState | None = Field(
        description="`null` until it exists, and once it is deleted."
    )
    at_risk: Risk | None
    shortfall_at: datetime | None = Field(description="When it was paid for, and could not go on.")
    shortfall: Shortfall | None = Field(description="Why not, until that is resolved.")
    in_line_since: datetime | None = Field(description="Set while it is in line for room.")
    expires_at: datetime | None
    paid_at: datetime | None = Field(description="Its first `confirm`, even a refused one.")
    confirmed_at: datetime | None
    created_at: datetime

    @classmethod
    def of(cls, hold: model.Reservation, servers: Mapping[int, Server], **more: Any) -> Self:
        server = servers.get(hold.present_server_id or 0)
        shaped = {
            **hold.size._asdict(),
            "node_id": hold.node_id or None,
            "ports": RequestedPorts.fields_of(hold.ports),
            "metadata": hold.metadata_json,
            "server": server and ServerState.of(server),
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
    def of(cls, found: Found, servers: Mapping[int, Server]) -> Self:
        cursor = cursor_for("reservations", found.resume_before) if found.resume_before else None
        return cls(
            items=[Reservation.of(hold, servers) for hold in found.reservations], next_cursor=cursor
        )
