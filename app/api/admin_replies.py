"""What hosts get back."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from app.api.replies import Reservation
from app.db.paging import cursor_for
from app.events import feed
from app.placement import node as placement
from app.placement.ports import count_free
from app.placement.sizes import RESOURCES, Limits, Size, largest_limits, total, total_limits
from app.reservations.location_view import LocationView


class Amounts(BaseModel):
    """`null` means unchecked."""

    memory: int | None
    cpu: int | None
    disk: int | None

    @classmethod
    def of(cls, amounts: Size | Limits) -> Self:
        return cls(**amounts._asdict())


class Percentages(BaseModel):
    """Of the limit, holds included; `null` where there is no limit."""

    memory: float | None
    cpu: float | None
    disk: float | None

    @classmethod
    def of(cls, used: Size, limit: Limits) -> Self:
        shares = (
            None if most is None else round(100 * amount / most, 2) if most else 100.0
            for amount, most in zip(used, limit, strict=True)
        )
        return cls(**dict(zip(RESOURCES, shares, strict=True)))


class Node(BaseModel):
    node_id: int
    name: str
    fqdn: str
    maintenance_mode: bool
    sellable: bool
    reasons: list[str] = Field(description="Why it is not sellable.")
    problem: str | None = Field(description="What is wrong with the panel's reply about it.")
    warnings: list[str] = Field(description="What is odd about it, but does not stop its sales.")
    total: Amounts = Field(description="The limit.")
    allocated: Amounts
    reserved: Amounts
    available: Amounts
    utilization: Percentages
    server_count: int
    hold_count: int
    free_ports: int
    labels: list[str]
    load: dict[str, float] = Field(description="As last reported; empty after 120 seconds.")
    recent_failures: int = Field(description="In the circuit's window.")

    @classmethod
    def of(cls, node: placement.Node) -> Self:
        return cls(
            node_id=node.id,
            name=node.mirrored.name,
            fqdn=node.mirrored.fqdn,
            maintenance_mode=node.mirrored.maintenance_mode,
            sellable=node.sellable,
            reasons=[reason.value for reason in node.reasons],
            problem=node.mirrored.problem,
            warnings=list(node.mirrored.warnings),
            total=Amounts.of(node.limit),
            allocated=Amounts.of(node.allocated),
            reserved=Amounts.of(node.reserved),
            available=Amounts.of(node.available),
            utilization=Percentages.of(node.committed, node.limit),
            server_count=node.mirrored.server_count,
            hold_count=node.hold_count,
            free_ports=node.ports.free_count,
            labels=sorted(node.labels),
            load=dict(node.health.load),
            recent_failures=len(node.health.failures),
        )


class LocationTotals(BaseModel):
    """Sums are over every node; `max_available` and `free_ports` over the sellable ones."""

    location_id: str
    name: str
    node_count: int
    sellable_node_count: int
    server_count: int
    total_capacity: Amounts
    total_allocated: Amounts
    total_reserved: Amounts
    max_available: Amounts
    utilization: Percentages
    free_ports: int

    @classmethod
    def of(cls, view: LocationView, **more: Any) -> Self:
        nodes = view.fleet.nodes
        sellable = [node for node in nodes if node.sellable]
        limit = total_limits(node.limit for node in nodes)
        return cls(
            location_id=view.location.id,
            name=view.location.name,
            node_count=len(nodes),
            sellable_node_count=len(sellable),
            server_count=sum(node.mirrored.server_count for node in nodes),
            total_capacity=Amounts.of(limit),
            total_allocated=Amounts.of(total(node.allocated for node in nodes)),
            total_reserved=Amounts.of(total(node.reserved for node in nodes)),
            max_available=Amounts.of(largest_limits(node.available for node in sellable)),
            utilization=Percentages.of(total(node.committed for node in nodes), limit),
            free_ports=count_free({node.id: node.ports for node in sellable}),
            **more,
        )


class Dated(BaseModel):
    as_of: datetime | None
    stale: bool = Field(description="Too old to sell on.")


class LocationNodes(Dated, LocationTotals):
    nodes: list[Node]


class Capacity(Dated):
    locations: list[LocationTotals]


class Synced(BaseModel):
    as_of: datetime | None
    nodes: int
    servers: int
    unreadable_nodes: list[int]


class Expired(BaseModel):
    expired: int


class Event(BaseModel):
    id: int
    type: str
    at: datetime
    actor: str
    reservation_id: str | None
    data: dict[str, Any]

    @classmethod
    def of(cls, event: feed.Event) -> Self:
        fields = cls.model_fields.keys() - {"id"}
        return cls(id=event.position, **{name: getattr(event, name) for name in fields})


class Events(BaseModel):
    items: list[Event]
    next_cursor: str

    @classmethod
    def of(cls, page: feed.FeedPage) -> Self:
        items = [Event.of(event) for event in page.events]
        return cls(items=items, next_cursor=cursor_for("events", page.position))


class ReservationDetail(Reservation):
    decision: dict[str, Any] | None = Field(description="Why it got its node.")
    history: list[Event]
