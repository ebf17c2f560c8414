"""How full each location was, hour by hour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from app.db.engine import Database, among
from app.db.tables import usage_samples
from app.placement.for_sale import MEASURES
from app.placement.node import Node
from app.placement.port_totals import count_free, count_sellable
from app.placement.sizes import Limits, Size, total, total_limits
from app.placement.unsellable import Unsellable
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache
from app.times import hour_of


@dataclass(frozen=True, slots=True)
class Sample:
    """Sums over every node, sellable or not, so that maintenance does not look like shrinking."""

    at: datetime
    limit: Limits
    allocated: Size
    reserved: Size
    ports: int
    free_ports: int
    servers: int
    holds: int
    private: list[int] | None = None  # of each measure, what was used on private nodes

    @classmethod
    def of(cls, view: LocationView, at: datetime) -> "Sample":
        private = cls._over([n for n in view.fleet if Unsellable.PRIVATE in n.reasons], at)
        return replace(cls._over(view.fleet.nodes, at), private=list(map(private.used, MEASURES)))

    @classmethod
    def _over(cls, nodes: Sequence[Node], at: datetime) -> "Sample":
        pools = {node.id: node.ports for node in nodes}
        return cls(
            at,
            total_limits(node.limit for node in nodes),
            total(node.allocated for node in nodes),
            total(node.reserved for node in nodes),
            count_sellable(pools),
            count_free(pools),
            sum(node.mirrored.server_count for node in nodes),
            sum(node.hold_count for node in nodes),
        )

    def used(self, measure: str) -> int:
        if measure == "ports":
            return self.ports - self.free_ports
        if measure == "max_servers":
            return self.servers + self.holds
        return int(getattr(self.allocated.plus(self.reserved), measure))

    def to_row(self, location_id: str) -> dict[str, Any]:
        sizes = {"limits": self.limit, "allocated": self.allocated, "reserved": self.reserved}
        counts = {name: getattr(self, name) for name in ("ports", "free_ports", "servers", "holds")}
        lists = {name: list(amounts) for name, amounts in sizes.items()}
        return {"location_id": location_id, "at": self.at, "private": self.private} | lists | counts


def public_use(samples: Sequence[Sample], measure: str) -> list[int]:
    """Return each sample's use of a measure, less that on private nodes, which takes no room.

    Release 0.1.0 did not store the private part. There it is taken to be the earliest known.
    """
    index = MEASURES.index(measure)
    earliest = next((sample.private[index] for sample in samples if sample.private), 0)
    return [
        sample.used(measure) - (sample.private[index] if sample.private else earliest)
        for sample in samples
    ]


async def take_samples(database: Database, views: ViewCache) -> None:
    """Each hour's first sample stands, whichever process takes it. Stale figures leave a gap."""
    found, freshness = await views.all()
    hour, column = hour_of(freshness.now), usage_samples.c
    async with database.autocommit() as connection:
        here = among(column.location_id, (view.location.id for view in found))
        taken = set(
            await connection.scalars(select(column.location_id).where(here, column.at == hour))
        )
        due = [view for view in found if view.location.id not in taken]
        if due and not freshness.stale:
            rows = [Sample.of(view, hour).to_row(view.location.id) for view in due]
            await connection.execute(insert(usage_samples).on_conflict_do_nothing(), rows)


async def usage_history(database: Database, location_id: str, period: timedelta) -> list[Sample]:
    column = usage_samples.c
    since = func.now() - period
    query = select(usage_samples).where(column.location_id == location_id, column.at >= since)
    async with database.snapshot() as connection:
        rows = await connection.execute(query.order_by(column.at))
    return [
        Sample(at, Limits(*limits), Size(*allocated), Size(*reserved), *counts)
        for _, at, limits, allocated, reserved, *counts in rows
    ]
