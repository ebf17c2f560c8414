"""What storefronts get back."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, PlainSerializer

from app.inventory.rows import Server
from app.placement.ports import PortRequest
from app.placement.sizes import Limits
from app.plans.prices import Price
from app.reservations import model
from app.reservations.model import Kind, Risk, Shortfall, Status

LocationId = Annotated[str, Field(examples=["1"])]
# Parsed only as it is sent, so that a page of reservations never has all of theirs parsed at once.
ObjectAsText = Annotated[str, PlainSerializer(json.loads, return_type=dict[str, Any])]
HasCapacity = Annotated[
    bool,
    Field(
        description="Whether one node on sale has at least 1 MiB of memory and of disk, 1% of a "
        "thread and a port left. That may be too little for any plan: `fits` tells that."
    ),
]


class Location(BaseModel):
    location_id: LocationId
    name: str
    description: str | None
    has_capacity: HasCapacity


class Locations(BaseModel):
    items: list[Location]


def _largest(resource: str, example: int) -> Any:
    return Field(
        description=f"The most {resource} that one node could grant together with the rest of the "
        "request. It is 0 when no node has the rest, and `null` when it is not checked.",
        examples=[example],
    )


class Maxima(BaseModel):
    max_memory: int | None = _largest("memory", 16384)
    max_cpu: int | None = _largest("cpu", 800)
    max_disk: int | None = _largest("disk", 204800)

    @staticmethod
    def fields_of(largest: Limits) -> dict[str, Any]:
        return largest.as_maxima()


class ResourceCapacity(BaseModel):
    """Whether any node on sale has some of each resource left, whatever else that node lacks.

    So `cpu` is true beside a `max_cpu` of 0 when the nodes with CPU to spare are short of the
    memory, the disk or the port that the query asks for.
    """

    memory: bool
    cpu: bool
    disk: bool


class Availability(Maxima):
    """Each maximum is what one real node can grant together with the query's other amounts."""

    location_id: LocationId
    has_capacity: HasCapacity
    node_count: int = Field(description="How many nodes are on sale, full or not.")
    resource_capacity: ResourceCapacity
    fits: bool | None = Field(description="Whether this size fits; `null` without `memory`.")
    remaining: int | None = Field(description="How many could be held, up to 100.")
    as_of: datetime | None = Field(description="When the panel was last polled.")


class Quote(Maxima):
    plan: str = Field(description="The `name` that it was given, or else its `plan`.")
    location_id: LocationId
    location: str = Field(examples=["eu"])
    fits: bool
    remaining: int = Field(description="How many could be held, up to 100.")
    limited_by: list[str] = Field(description="As in `no_capacity`. Empty if it fits.")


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
    plan: str | None = Field(examples=["iron"])
    price: Price | None = Field(description="The plan's, when the hold was made.")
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
