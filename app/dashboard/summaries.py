"""The figures that sum up a location, on the overview and on its own page."""

from dataclasses import dataclass

from app.dashboard.bars import Bar, bars_of
from app.db.engine import Database
from app.inventory.locations import Location
from app.monitoring.forecast import Forecast, forecast_of
from app.monitoring.obstacles import why_not_selling
from app.placement.for_sale import ForSale, for_sale
from app.placement.policy import AlertPolicy
from app.reservations.location_view import LocationView


@dataclass(frozen=True, slots=True)
class Summary:
    location: Location
    stock: ForSale
    thresholds: AlertPolicy
    holds: int
    forecasts: list[Forecast]

    @property
    def nodes(self) -> int:
        return len(self.stock.nodes)

    @property
    def selling(self) -> int:
        return len(self.stock.selling)

    @property
    def servers(self) -> int:
        return sum(offer.node.mirrored.server_count for offer in self.stock.nodes.values())

    @property
    def bars(self) -> list[Bar]:
        """Over every node, as the API's totals and the charts are. The colours are the alerts'."""
        return bars_of(list(self.stock.nodes.values()), self.thresholds, self.stock.fullness())

    @property
    def why_not_selling(self) -> str:
        return why_not_selling(self.stock)

    @property
    def first_full(self) -> Forecast | None:
        dated = (each for each in self.forecasts if each.days_to_full is not None)
        return min(dated, key=lambda each: each.days_to_full or 0, default=None)

    @property
    def lacks_history(self) -> bool:
        return any(each.reason == "too_little_history" for each in self.forecasts)


async def summary_of(database: Database, view: LocationView) -> Summary:
    stock = for_sale(view.fleet)
    holds = sum(hold.is_live for hold in view.holds.values())
    forecasts = await forecast_of(database, view.location.id, stock)
    return Summary(view.location, stock, view.policy.alerts, holds, forecasts)
