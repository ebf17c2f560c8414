"""How many of each plan are left in each location.

Every visitor of a price page asks for all of it, and it changes only when a sale or the panel
changes a location. A view's fleet is immutable and is replaced at each such change, so a figure is
remembered under the fleet that it was worked out from, and goes when that fleet does. Nothing is
ever served from before a change: a sale in one location has that location worked out again, and
no other. The work takes no lock, and pauses often enough for sales to go on meanwhile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from app.background import paced
from app.db.shared_reads import SharedReads
from app.errors import InvalidRequest
from app.inventory.freshness import Freshness
from app.inventory.locations import Location
from app.placement.filtering import MOST_REMAINING
from app.plans.model import Audience, Catalogue, Plan
from app.plans.store import PlanStore
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache
from app.stock.quotes import Completion, Quote
from app.stock.visibility import is_private, visible_locations


class Left(NamedTuple):
    remaining: int
    runs_out: Sequence[str]  # empty when there are plenty, or when no node is on sale


class Level(NamedTuple):
    plan: Plan
    location: Location
    left: Left
    is_offered: bool  # False where it has not been named, and no node is meant for sale

    @property
    def is_sold_out(self) -> bool:
        return self.is_offered and self.left.remaining == 0


@dataclass(frozen=True, eq=False)
class Stock:
    """It is the same object for as long as nothing has changed, so its rendering can be kept."""

    levels: list[Level]


class StockQuery(NamedTuple):
    audience: Audience
    plan_id: str | None = None
    location: str | None = None


class StockService:
    def __init__(self, plans: PlanStore, views: ViewCache) -> None:
        self._plans, self._views, self._reads = plans, views, SharedReads(self._read)
        self._left: WeakKeyDictionary[object, dict[int, Left]] = WeakKeyDictionary()
        self._latest: dict[Audience, tuple[list[object], Stock]] = {}

    async def read(self, query: StockQuery) -> tuple[Stock, Freshness]:
        """The stock as it is now. Callers who ask at the same moment share the work."""
        return await self._reads.get(query)

    async def _read(self, query: StockQuery) -> tuple[Stock, Freshness]:
        audience, references = query.audience, [query.location] if query.location else []
        catalogue = await self._plans.catalogue()
        named = catalogue.named(query.plan_id, audience) if query.plan_id else []
        views, freshness = await visible_locations(self._views, references, public=audience.public)
        if named or references:
            return await self._stock(named or catalogue.seen_by(audience), views), freshness
        return await self._whole_stock(catalogue, audience, views), freshness

    async def _whole_stock(
        self, catalogue: Catalogue, audience: Audience, views: list[LocationView]
    ) -> Stock:
        sources = [catalogue, *((view.location, _basis(view)) for view in views)]
        latest = self._latest.get(audience)
        if latest is None or latest[0] != sources:
            latest = sources, await self._stock(catalogue.seen_by(audience), views)
            if latest[1].levels:  # So only a client that exists takes up memory.
                self._latest[audience] = latest
        return latest[1]

    async def _stock(self, plans: list[Plan], views: list[LocationView]) -> Stock:
        known = [(view, self._left.setdefault(_basis(view), {})) for view in views]
        open_ids = {view.location.id for view in views if view.fleet and not is_private(view)}
        requests = ((plan, Completion(plan.document.to_requested())) for plan in plans)
        pairs = ((*request, *each) for request in requests for each in known)
        levels = []
        async for plan, request, view, by_stamp in paced(pairs):
            if plan.is_sold_in(view.location.id):
                if plan.stamp not in by_stamp:
                    by_stamp[plan.stamp] = _left(request, view)
                is_offered = bool(plan.location_ids) or view.location.id in open_ids
                levels.append(Level(plan, view.location, by_stamp[plan.stamp], is_offered))
        return Stock(levels)


def _basis(view: LocationView) -> object:
    """What a location's figures stand and fall with.

    A plug-in may change its mind with the time of day, so there it is the view, which is renewed
    every few seconds.
    """
    return view if view.fleet.strategy.filters else view.fleet


def _left(request: Completion, view: LocationView) -> Left:
    try:
        quote = Quote(view, request.under(view.policy))
    except InvalidRequest:  # Its ports conflict with the policy for its egg, so no hold is made.
        return Left(0, ["ports"])
    return Left(quote.remaining, quote.runs_out if quote.remaining < MOST_REMAINING else [])
