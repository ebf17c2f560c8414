"""One reservation's page: what was asked for, what is so now, what is wrong, and its history."""

from collections.abc import Iterator
from typing import NamedTuple

from fastapi import Response

from app.api.queries import ReservationPath
from app.api.routes.admin import LONGEST_HISTORY
from app.dashboard.context import Visitor, page_router
from app.dashboard.names import Names
from app.dashboard.story import history
from app.monitoring.alerts import Alert, open_alerts
from app.monitoring.order_wording import of_risk, of_shortfall
from app.placement.explanation import describe_ports
from app.placement.filtering import FilterResult
from app.reservations.line_report import standing_of
from app.reservations.location_view import LocationView
from app.reservations.model import Kind, Reservation, Risk, Shortfall
from app.reservations.sold_servers import servers_of

# Those that `confirm` can end, and those that another external id can.
_CONFIRMABLE = {
    Shortfall.NO_CAPACITY,
    Shortfall.PANEL_UNAVAILABLE,
    Shortfall.EXTERNAL_ID_IN_USE,
    Shortfall.ANOTHER_UPGRADE,
}
_MISNAMED = {Shortfall.EXTERNAL_ID_IN_USE, Shortfall.FULFILLED_UNDER_ANOTHER_ID}

router = page_router()


class Problem(NamedTuple):
    title: str
    detail: str
    advice: str
    cures: set[str]  # the controls that the page puts beside it
    server_id: int | None = None  # that it is about


@router.get("/reservations/{id}")
async def order_page(held: ReservationPath, visit: Visitor) -> Response:
    services, names = visit.services, await Names.of(visit)
    hold = await services.search.one(held, visit.caller)
    events = await services.feed.read(reservation_id=hold.id, limit=LONGEST_HISTORY)
    alerts = [
        a for a in await open_alerts(services.database) if a.data.get("reservation_id") == hold.id
    ]
    views = {view.location.id: view for view in await visit.views()}
    view = views.get(hold.ordered_location_id)
    can_move = view is not None and _another_node_fits(view, hold)
    servers = await servers_of(services.database, [hold])
    return await visit.page(
        "reservation.html",
        hold=hold,
        server=servers.get(hold.present_server_id or 0),
        ports_asked=describe_ports(hold.ports),
        problems=list(_problems(hold, alerts, can_move)),
        standing=standing_of(views[hold.location_id], hold) if hold.location_id in views else None,
        can_move=can_move,
        steps=history(events.events, names),
        decision=await services.search.decision(hold.id),
        names=names,
    )


def _problems(hold: Reservation, alerts: list[Alert], can_move: bool) -> Iterator[Problem]:
    """Yield what is wrong. What the reservation itself records is shown before its alert is."""
    if hold.shortfall:
        title, news, advice = of_shortfall(hold, hold.shortfall)
        offers = {
            "confirm": hold.shortfall in _CONFIRMABLE and not hold.in_line_since,
            "rename": hold.shortfall in _MISNAMED,
            "room": hold.shortfall is Shortfall.NO_CAPACITY,
            "sync": hold.shortfall is Shortfall.PANEL_UNAVAILABLE,
            "rivals": hold.shortfall in (Shortfall.EXTERNAL_ID_IN_USE, Shortfall.ANOTHER_UPGRADE),
        }
        yield Problem(title, f"It {news}.", advice, {name for name in offers if offers[name]})
    if hold.is_live and hold.at_risk:
        title, news, advice = of_risk(hold, hold.at_risk)
        cures = {"ports"} if hold.at_risk is Risk.PORTS_LOST else set()
        if hold.kind is Kind.CREATE and not can_move and not cures:
            advice = f"No other node has room for it now, so a move must wait for one. {advice}"
            cures.add("full")
        cures |= set() if hold.node_is_gone else {"node"}
        yield Problem(title, f"It {news}.", advice, cures, hold.present_server_id)
    for alert in alerts:
        if alert.type not in ("shortfall", "at_risk"):
            cures = {"rename"} if alert.type == "order_mismatch" else set()
            server_id = alert.data.get("server_id") or hold.present_server_id
            yield Problem(alert.kind.title, alert.message, alert.advice, cures, server_id)


def _another_node_fits(view: LocationView, hold: Reservation) -> bool:
    if not hold.is_live or hold.kind is Kind.UPGRADE:
        return False
    own = () if hold.node_is_gone else [hold.node_id]
    return FilterResult(view.fleet_without(hold.id), hold.request, avoid=own).fits
