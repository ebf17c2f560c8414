"""How full each location was, hour by hour."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from app.db.engine import Database, among
from app.db.tables import usage_samples
from app.placement.sizes import Limits, Size, total, total_limits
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

    @classmethod
    def of(cls, view: LocationView, at: datetime) -> "Sample":
        nodes = view.fleet.nodes
        return cls(
            at,
            total_limits(node.limit for node in nodes),
            total(node.allocated for node in nodes),
            total(node.reserved for node in nodes),
            sum(node.ports.count for node in nodes),
            sum(node.ports.free_count for node in nodes),
            sum(node.mirrored.server_count for node in nodes),
            sum(hold.is_live for hold in view.holds.values()),
        )

    def used(self, resource: str) -> int:
        if resource == "ports":
            return self.ports - self.free_ports
        return int(getattr(self.allocated.plus(self.reserved), resource))

    def to_row(self, location_id: str) -> dict[str, Any]:
        sizes = {"limits": self.limit, "allocated": self.allocated, "reserved": self.reserved}
        counts = {name: getattr(self, name) for name in ("ports", "free_ports", "servers", "holds")}
        lists = {name: list(amounts) for name, amounts in sizes.items()}
        return {"location_id": location_id, "at": self.at, **lists, **counts}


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
