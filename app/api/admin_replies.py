"""What hosts get back."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from app.api.replies import Reservation
from app.events import feed
from app.inventory.freshness import Freshness
from app.placement.for_sale import ForSale, NodeForSale, for_sale
from app.placement.port_totals import count_free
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
    sellable: bool = Field(description="Whether it is open for sales, even if it is full.")
    reasons: list[str] = Field(description="Why it is not sellable.")
    selling: bool = Field(description="Whether it is sellable, and out of nothing.")
    out_of: list[str] = Field(description="Any of `memory`, `cpu`, `disk`, `ports`, `max_servers`.")
    problem: str | None = Field(description="What is wrong with the panel's reply about it.")
    warnings: list[str] = Field(description="What is odd about it, but does not stop its sales.")
    total: Amounts = Field(description="The limit.")
    allocated: Amounts
    reserved: Amounts
    available: Amounts = Field(description="What is left of the limit, for sale or not.")
    for_sale: Amounts = Field(description="What new servers can get: 0 unless it is `selling`.")
    utilization: Percentages
    server_count: int
    hold_count: int
    free_ports: int
    labels: list[str]
    load: dict[str, float] = Field(description="As last reported; empty after 120 seconds.")
    recent_failures: int = Field(description="That still count towards its circuit.")

    @classmethod
    def of(cls, offer: NodeForSale) -> Self:
        node = offer.node
        return cls(
            node_id=node.id,
            name=node.mirrored.name,
            fqdn=node.mirrored.fqdn,
            maintenance_mode=node.mirrored.maintenance_mode,
            sellable=node.sellable,
            reasons=[reason.value for reason in node.reasons],
            selling=offer.is_selling,
            out_of=list(offer.out_of),
            for_sale=Amounts.of(offer.room),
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
            recent_failures=node.health.failure_count,
        )


class LocationTotals(BaseModel):
    """Totals and `utilization` are over every node. What is for sale is on the selling ones."""

    location_id: str
    name: str
    node_count: int
    sellable_node_count: int = Field(description="Open for sales, even if full.")
    selling_node_count: int = Field(description="Sellable, and out of nothing.")
    server_count: int
    total_capacity: Amounts
    total_allocated: Amounts
    total_reserved: Amounts
    for_sale: Amounts = Field(description="The room on the selling nodes, added up.")
    largest_fit: Amounts = Field(description="The most that one order without labels can get.")
    ports_for_sale: int
    max_available: Amounts = Field(description="The most left on a sellable node, selling or not.")
    sold_out: list[str] = Field(
        description="Empty, or why nothing can be sold: what its nodes are `out_of`, or `nodes` "
        "if none is sellable."
    )
    utilization: Percentages
    free_ports: int = Field(description="On the sellable nodes, selling or not.")

    @classmethod
    def of(cls, view: LocationView, stock: ForSale, **more: Any) -> Self:
        nodes = view.fleet.nodes
        sellable = [node for node in nodes if node.sellable]
        limit = total_limits(node.limit for node in nodes)
        return cls(
            location_id=view.location.id,
            name=view.location.name,
            node_count=len(nodes),
            sellable_node_count=len(sellable),
            selling_node_count=len(stock.selling),
            server_count=sum(node.mirrored.server_count for node in nodes),
            total_capacity=Amounts.of(limit),
            total_allocated=Amounts.of(total(node.allocated for node in nodes)),
            total_reserved=Amounts.of(total(node.reserved for node in nodes)),
            for_sale=Amounts.of(stock.room),
            largest_fit=Amounts.of(stock.largest),
            ports_for_sale=stock.free_ports,
            max_available=Amounts.of(largest_limits(node.available for node in sellable)),
            sold_out=list(stock.bottlenecks) if stock.is_sold_out else [],
            utilization=Percentages.of(total(node.committed for node in nodes), limit),
            free_ports=count_free({node.id: node.ports for node in sellable}),
            **more,
        )


class Dated(BaseModel):
    as_of: datetime | None
    stale: bool = Field(description="Too old to sell on.")


class LocationNodes(Dated, LocationTotals):
    nodes: list[Node]

    @classmethod
    def at(cls, view: LocationView, freshness: Freshness) -> Self:
        stock = for_sale(view.fleet)
        nodes = list(map(Node.of, stock.nodes.values()))
        return cls.of(view, stock, nodes=nodes, as_of=freshness.as_of, stale=freshness.stale)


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


class ReservationDetail(Reservation):
    decision: dict[str, Any] | None = Field(description="Why it got its node.")
    history: list[Event]
