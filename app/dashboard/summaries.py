"""The figures that sum up a location, on the overview and on its own page."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.dashboard.bars import Bar, bars_of
from app.db.engine import Database
from app.inventory.locations import Location
from app.monitoring.forecast import Forecast, forecast
from app.monitoring.obstacles import obstacles
from app.placement.ports import count_free
from app.placement.sizes import Limits, largest_limits, total_limits
from app.reservations.location_view import LocationView


@dataclass(frozen=True, slots=True)
class Summary:
    location: Location
    nodes: int
    selling: int
    servers: int
    holds: int
    bars: list[Bar]  # of the sellable nodes, as alerts count
    free: Limits  # on the nodes that are selling, like the next two
    largest: Limits
    free_ports: int
    forecasts: list[Forecast]

    @property
    def first_full(self) -> Forecast | None:
        dated = (each for each in self.forecasts if each.days_to_full is not None)
        return min(dated, key=lambda each: each.days_to_full or 0, default=None)

    @property
    def lacks_history(self) -> bool:
        return all(each.reason != "no_growth" for each in self.forecasts)


async def summaries(database: Database, views: list[LocationView]) -> list[Summary]:
    forecasts = await forecast(database, views)
    return [_summary(view, forecasts) for view in views]


def _summary(view: LocationView, forecasts: Sequence[Forecast]) -> Summary:
    nodes = view.fleet.nodes
    selling = [node for node in nodes if not obstacles(node)]
    return Summary(
        location=view.location,
        nodes=len(nodes),
        selling=len(selling),
        servers=sum(node.mirrored.server_count for node in nodes),
        holds=sum(hold.is_live for hold in view.holds.values()),
        bars=bars_of([node for node in nodes if node.sellable] or nodes, view.policy.alerts),
        free=total_limits(node.available for node in selling),
        largest=largest_limits(node.available for node in selling),
        free_ports=count_free({node.id: node.ports for node in selling}),
        forecasts=[each for each in forecasts if each.location_id == view.location.id],
    )
