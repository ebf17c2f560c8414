"""Holding room for new servers. A single hold is a cart of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from app.errors import ExternalIdInUse, NoCapacity
from app.placement.cart import place_cart
from app.placement.choice import Placement
from app.placement.survey import Want
from app.reservations.commands.checks import require_no_hoarding
from app.reservations.ledger import Ledger, Needs
from app.reservations.model import DEFAULT_TTL, Reservation
from app.values import external_key


@dataclass(frozen=True, slots=True)
class Order:
    location: str  # an id or a name; the service hands commands only ids
    want: Want
    ttl: timedelta = DEFAULT_TTL
    external_id: str | None = None
    customer: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Hold:
    client: str
    orders: Sequence[Order]

    def declare(self, needs: Needs) -> None:
        needs.external_keys.update(map(external_key, self._external_ids))

    def apply(self, ledger: Ledger) -> list[Reservation]:
        ledger.freshness.require_fresh()
        self._require_unused_external_ids(ledger)
        placements = self._place(ledger)
        holds = [
            self._reservation(ledger, order, placement)
            for order, placement in zip(self.orders, placements, strict=True)
        ]
        for location_id in {hold.location_id for hold in holds}:
            here = [hold for hold in holds if hold.location_id == location_id]
            require_no_hoarding(ledger.view(location_id), here)
        return [
            ledger.create(hold, placement.decision)
            for hold, placement in zip(holds, placements, strict=True)
        ]

    @property
    def _external_ids(self) -> list[str]:
        return [order.external_id for order in self.orders if order.external_id]

    def _require_unused_external_ids(self, ledger: Ledger) -> None:
        in_cart = set()
        for external_id in self._external_ids:
            key = external_key(external_id)
            if key in in_cart:
                raise ExternalIdInUse(f"Two items have the external_id {external_id!r}.")
            if ledger.holder_of(key):
                raise ExternalIdInUse(f"Another live hold has the external_id {external_id!r}.")
            if ledger.server_named(key):
                raise ExternalIdInUse(f"A panel server has the external_id {external_id!r}.")
            in_cart.add(key)

    def _place(self, ledger: Ledger) -> list[Placement]:
        placed: dict[int, Placement] = {}
        for location_id in dict.fromkeys(order.location for order in self.orders):
            wants = {i: o.want for i, o in enumerate(self.orders) if o.location == location_id}
            try:
                placements = place_cart(ledger.view(location_id).fleet, list(wants.values()))
            except NoCapacity as refusal:
                refusal.members["location_id"] = location_id
                raise
            placed.update(zip(wants, placements, strict=True))
        return [placed[index] for index in range(len(self.orders))]

    def _reservation(self, ledger: Ledger, order: Order, placement: Placement) -> Reservation:
        return Reservation(
            client=self.client,
            location_id=order.location,
            ordered_location_id=order.location,
            node_id=placement.node_id,
            size=order.want.size,
            ports=order.want.ports,
            allocations=placement.allocations,
            external_id=order.external_id,
            customer=order.customer,
            metadata=order.metadata,
            expires_at=ledger.now + order.ttl,
            created_at=ledger.now,
        )
