"""Trying an order without holding anything, for the API's `explain` and the dashboard."""

from contextlib import suppress
from dataclasses import dataclass

from app.admin.rules import RuleService
from app.background import paced
from app.errors import Refusal
from app.inventory.freshness import Freshness
from app.placement.explanation import Explanation, explain_nodes
from app.placement.filtering import FilterResult
from app.reservations.commands.create import CreateHolds, Order
from app.reservations.location_view import LocationView
from app.reservations.prefetch import NeedsLocation
from app.reservations.serve_line import serve_lines
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer


@dataclass(frozen=True, slots=True)
class Trial:
    location_id: str
    explanation: Explanation
    refusal: Refusal | None  # what a hold would get instead of a node
    freshness: Freshness


async def try_order(views: ViewCache, writer: Writer, rules: RuleService, order: Order) -> Trial:
    """Explain each node, and run the hold's own command in a transaction that is thrown away.

    The filter alone would miss whatever else refuses a hold: a cap, an id in use, stale figures.
    A `customer` is taken to be of the shop in which they have the most pending holds.
    """
    view, freshness = await views.one(order.location)
    constraints = await rules.constraints(order.external_id)
    filtered = FilterResult(view.fleet, order.requested.under(view.policy), constraints)
    explanation = Explanation.of([node async for node in paced(explain_nodes(filtered))])
    location_id = view.location.id
    command = CreateHolds(_busiest_shop(view, order.customer), [order]).located(
        {order.location: location_id}
    )
    async with writer.dry_run(command, [location_id]) as (connection, work):
        with suppress(NeedsLocation):  # Those who are in line would go before it.
            await serve_lines(connection, work, before=command)
        try:
            command.apply(work)
        except Refusal as refusal:
            return Trial(location_id, explanation, refusal, freshness)
    return Trial(location_id, explanation, None, freshness)


def _busiest_shop(view: LocationView, customer: str | None) -> str:
    counts = view.pending_by_customer.items()
    return max(
        ((n, client) for (client, buyer), n in counts if buyer == customer), default=(0, "")
    )[1]
