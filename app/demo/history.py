"""A made-up month of sales, so that the demo's charts have something to show.

The reservations belong to the client `made-up`, and are over: they take no room.
"""

from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta
from random import Random
from typing import Any

from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database
from app.db.tables import reservations, sold_out_periods, usage_samples
from app.demo import plans
from app.events.feed import Event, record
from app.monitoring.history import Sample
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.ports import PortRequest
from app.placement.request import PlacementRequest
from app.placement.sizes import Size
from app.plans.refusals import RefusedPlan, count_plan_refusals
from app.reservations import storage
from app.reservations.location_view import LocationView
from app.reservations.model import DEFAULT_TTL, Reservation, Status
from app.reservations.refusal_counts import Refused, count_refusals
from app.reservations.view_cache import ViewCache
from app.times import hour_of

CLIENT = "made-up"
HOURS = 30 * 24
MONTHLY_GROWTH = 0.22
SIZES = [plan.to_requested().size for plan in plans.PLANS.values()]
ENDINGS = {Status.FULFILLED: 6, Status.EXPIRED: 3, Status.CANCELLED: 1}


async def make_up_history(database: Database, views: ViewCache) -> None:
    found, freshness = await views.all()
    stocked, now, random = [view for view in found if view.fleet], freshness.now, Random(30)
    hours = [hour_of(now) - timedelta(hours=back) for back in range(HOURS, 0, -1)]
    sales = [
        _sale(random, random.choice(stocked), hour + timedelta(minutes=random.uniform(0, 40)))
        for hour in hours
        if random.random() < (0.7 if 15 <= hour.hour <= 22 else 0.25)
    ]
    holds, decisions = [hold for hold, _ in sales], {hold.id: why for hold, why in sales}
    fullest = min(stocked, key=lambda view: view.fleet.available[0].max())
    async with database.transaction() as connection:
        rows = [
            _sample(random, v, now, hour).to_row(v.location.id) for v in stocked for hour in hours
        ]
        await connection.execute(insert(usage_samples), rows)
        await connection.execute(
            insert(reservations), list(storage.new_rows(holds, decisions, now))
        )
        await record(connection, [event for hold in holds for event in _events(hold)])
        for index, hour in enumerate(hours):
            if random.random() < 0.25 * (index / HOURS) ** 2:  # more as the location fills
                await _sell_out(connection, random, fullest.location.id, hour)


async def _sell_out(
    connection: AsyncConnection, random: Random, location_id: str, hour: datetime
) -> None:
    """For this hour one of the larger plans does not fit, and an order for it is refused."""
    plan_id, plan = random.choice(list(plans.PLANS.items())[2:])
    refused = Refused.of(location_id, random.choices(["memory", "ports"], [4, 1]), plan.memory)
    await count_refusals(connection, Counter([refused]), hour)
    of_plan = RefusedPlan(plans.CLIENT, plan_id, location_id, plan.price)
    await count_plan_refusals(connection, Counter([of_plan]), hour)
    which = {"client": plans.CLIENT, "plan": plan_id, "location_id": location_id}
    period = {"began_at": hour, "ended_at": hour + timedelta(hours=1)}
    await connection.execute(insert(sold_out_periods).values(which | period))


def _sample(random: Random, view: LocationView, now: datetime, hour: datetime) -> Sample:
    today = Sample.of(view, hour)
    share = 1 - MONTHLY_GROWTH * (now - hour) / timedelta(hours=HOURS) + random.gauss(0, 0.002)
    held = random.choice([0, 0, 1, 2])
    return replace(
        today,
        allocated=Size(*(round(amount * share) for amount in today.allocated)),
        reserved=Size(*(amount * held for amount in SIZES[1])),
        free_ports=today.ports - round(today.used("ports") * share),
        servers=round(today.servers * share),
        holds=held,
    )


def _sale(random: Random, view: LocationView, at: datetime) -> tuple[Reservation, dict[str, Any]]:
    """With the decision that it would get today."""
    results = (
        FilterResult(view.fleet, PlacementRequest(size, PortRequest(count=0))) for size in SIZES
    )
    filtered = random.choice([filtered for filtered in results if filtered.fits])
    placement = place(filtered)
    [status] = random.choices(list(ENDINGS), list(ENDINGS.values()))
    paid = status is Status.FULFILLED
    hold = Reservation(
        client=CLIENT,
        status=status,
        location_id=view.location.id,
        ordered_location_id=view.location.id,
        node_id=placement.node_id,
        size=filtered.request.size,
        ports=filtered.request.ports,
        external_id=f"made-up-{random.randrange(10**6)}" if paid else None,
        customer=f"c-{random.randrange(400)}",
        metadata_json='{"made_up":true}',
        expires_at=at + DEFAULT_TTL if status is Status.EXPIRED else None,
        confirmed_at=at + timedelta(minutes=3) if paid else None,
        created_at=at,
    )
    return hold, placement.decision


def _events(hold: Reservation) -> list[Event]:
    steps = [("created", hold.created_at), ("confirmed", hold.confirmed_at)]
    steps.append((hold.status, hold.expires_at or hold.created_at + timedelta(minutes=4)))
    data = {"made_up": True, "node_id": hold.node_id, **hold.size._asdict()}
    return [Event(f"reservation.{step}", at, CLIENT, hold.id, data) for step, at in steps if at]
