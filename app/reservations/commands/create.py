"""Holding room for new servers. A single hold is a cart of one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import timedelta
from typing import Any

from app.db.bulk import as_json
from app.errors import ExternalIdInUse, NoCapacity
from app.placement.cart import place_cart
from app.placement.choice import Placement
from app.placement.port_counting import require_bounded_patterns
from app.placement.ranking import ABOVE_LOOSE_RULES
from app.placement.request import RequestedServer
from app.placement.rules import RuleContext
from app.plans.prices import Price
from app.reservations.commands.base import superseded, take_out_of_line
from app.reservations.commands.checks import require_no_hoarding
from app.reservations.commands.line_turn import at_the_back
from app.reservations.model import DEFAULT_TTL, UNPLACED, Asked, Colocation, Reservation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


@dataclass(frozen=True, slots=True)
class Order:
    location: str  # an id or a name; the service hands commands only ids
    requested: RequestedServer
    ttl: timedelta = DEFAULT_TTL
    external_id: str | None = None
    customer: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    wait: timedelta | None = None  # in line, if nothing fits; not for an item of a cart
    _: KW_ONLY
    plan: str | None = None
    price: Price | None = None


@dataclass(frozen=True, slots=True)
class CreateHolds:
    client: str
    orders: Sequence[Order]
    colocation: Colocation | None = None

    def located(self, ids: Mapping[str, str]) -> "CreateHolds":
        """The same, with each location given by its id."""
        orders = [replace(order, location=ids[order.location]) for order in self.orders]
        return CreateHolds(self.client, orders, self.colocation)

    def declare(self, needs: Needs) -> None:
        needs.external_keys.update(map(external_key, self._external_ids))

    def apply(self, work: UnitOfWork) -> list[Reservation]:
        work.freshness.require_fresh()
        self._require_unused_external_ids(work)
        items = [self._item(work, order) for order in self.orders]
        if len(items) > 1:
            asked = ((item.ports, len(work.view(item.location_id).fleet)) for item in items)
            require_bounded_patterns("items", asked)
        named = (hold for item in items for hold in work.prefetched.awaiting(item.external_key))
        earlier = superseded(work, self.client, named)
        largest = max(item.size.memory for item in items)
        with work.counting_refusal(items[0].location_id, largest, items):
            decided = self._decide(work, items)
        for location_id in {item.location_id for item in items}:
            here = [hold for hold, _ in decided if hold.location_id == location_id]
            require_no_hoarding(work.view(location_id), here)
        for shortfall in earlier:
            take_out_of_line(work, shortfall, self.client)
        return [work.create(hold, decision) for hold, decision in decided]

    def _decide(
        self, work: UnitOfWork, items: list[Reservation]
    ) -> list[tuple[Reservation, dict[str, Any] | None]]:
        """Each item on its node, with why there. One that may wait is in line if nothing fits."""
        try:
            placements = self._place(work, items)
        except NoCapacity:
            order, *others = self.orders
            if others or order.wait is None:
                raise
            seconds = int(order.ttl.total_seconds())
            patient = replace(items[0], offer_seconds=seconds, expires_at=work.now + order.wait)
            return [(at_the_back(work, patient), None)]
        return [
            (replace(item, node_id=where.node_id, allocations=where.allocations), where.decision)
            for item, where in zip(items, placements, strict=True)
        ]

    @property
    def _external_ids(self) -> list[str]:
        return [order.external_id for order in self.orders if order.external_id]

    def _require_unused_external_ids(self, work: UnitOfWork) -> None:
        in_cart = set()
        for external_id in self._external_ids:
            key = external_key(external_id)
            if key in in_cart:
                raise ExternalIdInUse(f"Two items have the external_id {external_id!r}.")
            if work.prefetched.holders_of(key):
                raise ExternalIdInUse(f"Another live hold has the external_id {external_id!r}.")
            if work.prefetched.server_named(key):
                raise ExternalIdInUse(f"A panel server has the external_id {external_id!r}.")
            in_cart.add(key)

    def _item(self, work: UnitOfWork, order: Order) -> Reservation:
        asked = order.requested
        request = asked.under(work.view(order.location).policy)
        return Reservation(
            client=self.client,
            location_id=order.location,
            ordered_location_id=order.location,
            node_id=UNPLACED,
            size=request.size,
            ports=request.ports,
            labels=request.labels,
            prefer_labels=request.prefer_labels,
            egg=request.egg,
            plan=order.plan,
            price=order.price,
            asked=Asked(asked.ports, tuple(asked.labels), tuple(asked.prefer_labels)),
            colocation=self.colocation,
            external_id=order.external_id,
            customer=order.customer,
            metadata_json=as_json(order.metadata),
            expires_at=work.now + order.ttl,
            created_at=work.now,
        )

    def _place(self, work: UnitOfWork, items: list[Reservation]) -> list[Placement]:
        placements = _place_by_location(work, items)
        if self.colocation and not self.colocation.strict:
            # Placed in turn, an early item could take a node that leaves the wish no way to be met.
            wish = replace(self.colocation, strict=True)
            with suppress(NoCapacity):
                granted = _place_by_location(work, [replace(i, colocation=wish) for i in items])
                if _preferences_met(granted) >= _preferences_met(placements):
                    return granted
        return placements


def _preferences_met(placements: list[Placement]) -> list[float]:
    """Add up how well a cart's nodes meet the preferences that count for more than loose rules."""
    merits = (placement.merit[:ABOVE_LOOSE_RULES] for placement in placements)
    return [sum(each) for each in zip(*merits, strict=True)]


def _place_by_location(work: UnitOfWork, items: list[Reservation]) -> list[Placement]:
    rule_context = work.prefetched.rule_context(items)
    placed: dict[str, Placement] = {}
    for location_id in dict.fromkeys(item.location_id for item in items):
        here = [item for item in items if item.location_id == location_id]
        member_nodes = {item.member: placed[item.id].node_id for item in items if item.id in placed}
        fleet = work.view(location_id).fleet
        for item in (item for item in items if item.id in placed):  # perhaps on twins of its nodes
            fleet = fleet.with_ports_held(
                placed[item.id].node_id, item.ports, placed[item.id].allocations
            )
        try:
            placements = place_cart(
                fleet,
                [item.request for item in here],
                RuleContext(
                    rule_context.book,
                    {**rule_context.member_nodes, **member_nodes},
                    [item.member for item in here],
                ),
                work.random,
            )
        except NoCapacity as refusal:
            refusal.members["location_id"] = location_id
            raise
        placed.update(zip((item.id for item in here), placements, strict=True))
    return [placed[item.id] for item in items]
