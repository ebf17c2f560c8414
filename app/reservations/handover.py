"""The hand-over: a hold stops counting in the transaction in which its server starts to."""

from dataclasses import replace
from typing import NamedTuple

from app.inventory.machines import Whereabouts
from app.inventory.rows import Server
from app.placement.node import Node
from app.placement.sizes import NOTHING
from app.reservations.ledger import SYSTEM, Ledger
from app.reservations.model import GATEWAY, Fallback, Reservation, Status


def fulfil(
    ledger: Ledger, hold: Reservation, found: Whereabouts, actor: str, *, after: str | None = None
) -> Reservation:
    """The server exists, wherever it landed. `after` is the event that brought the two together."""
    server = found.server
    location_id = ledger.view(found.location_id or hold.location_id).location.id
    as_held = server.node_id == hold.node_id and found.allocation in (None, *hold.allocations)
    fulfilled = replace(
        hold,
        status=Status.FULFILLED,
        location_id=location_id,
        node_id=server.node_id,
        allocations=hold.allocations if as_held else tuple(filter(None, [found.allocation])),
        server_id=server.id,
        fallback=Fallback(hold.node_id, hold.allocations, hold.expires_at),
        at_risk=None,
        shortfall_at=None,
        expires_at=None,
    )
    fulfilled = replace(fulfilled, kept_ip=ip_to_keep(ledger, hold, found))
    if after:
        ledger.save(fulfilled, after, actor)
    return ledger.save(fulfilled, "fulfilled", actor)


def ip_to_keep(ledger: Ledger, hold: Reservation, found: Whereabouts) -> str | None:
    """A dedicated IP stays exclusive, unless the server was put on one that others use."""
    if not hold.ports.dedicated_ip or not found.allocation or not found.location_id:
        return None
    ip, node_id = found.allocation.ip, found.server.node_id
    still_held = hold.id in ledger.view(hold.location_id).holds and hold.node_id == node_id
    if still_held and ip == hold.ports.dedicated_ip_of(hold.allocations):
        return ip
    node = ledger.view(found.location_id).node(node_id)
    return ip if node and not found.shares_its_ip and not node.ports.is_held(ip) else None


def give_back(ledger: Ledger, hold: Reservation, vanished: Server) -> None:
    """The panel deletes a server whose install could not start. The sale is not lost with it."""
    fallback = hold.fallback
    assert fallback is not None
    if hold.client == GATEWAY:  # Nobody holds its id, so nobody would ever cancel it.
        cancelled = replace(
            hold, status=Status.CANCELLED, server_id=None, kept_ip=None, fallback=None
        )
        ledger.save(cancelled, "cancelled", SYSTEM, reason="its server vanished while installing")
        return
    paid = hold.confirmed_at is not None
    back = replace(
        hold,
        status=Status.CONFIRMED if paid else Status.PENDING,
        expires_at=None if paid else fallback.expires_at,
        server_id=None,
        kept_ip=None,
        fallback=None,
    )
    ledger.save(replace(hold, kept_ip=None), None, SYSTEM)  # so that it can have that IP again

    # Its own node may have been sold on meanwhile; the server's has just been freed.
    own, freed = _find(ledger, fallback.node_id), _find(ledger, vanished.node_id)
    permitted = ledger.facts.ties([back]).bounds(0, {}).permits(fallback.node_id)
    goes_home = own is not None and permitted and _has_room(own.node, hold)
    seat = own if goes_home else freed or own
    back = replace(back, allocations=())
    if seat:
        keep = fallback.allocations if seat.node.id == fallback.node_id else hold.allocations
        ports = seat.node.ports.pick(hold.ports, keep) or ()
        back = replace(back, location_id=seat.location_id, node_id=seat.node.id, allocations=ports)

    back = ledger.save(back, "reverted", SYSTEM, vanished_server_id=vanished.id)
    if successor := ledger.facts.server_named(back.external_key):  # the billing system tried again
        fulfil(ledger, back, successor, SYSTEM)
    elif back.has_lapsed(ledger.now):
        ledger.save(back.as_of(ledger.now), "expired", SYSTEM)


class _Found(NamedTuple):
    location_id: str
    node: Node


def _find(ledger: Ledger, node_id: int) -> _Found | None:
    nodes = ((key, view.node(node_id)) for key, view in ledger.views.items())
    return next((_Found(key, node) for key, node in nodes if node), None)


def _has_room(node: Node, hold: Reservation) -> bool:
    fits = node.free_slots >= 1 and not node.short_of(node.policy.charge(hold.size))
    return fits and node.ports.pick(hold.ports) is not None


def following(upgrade: Reservation, found: Whereabouts) -> Reservation:
    """An upgrade, brought up to date with its server's place and size."""
    location_id = found.location_id or upgrade.location_id
    return replace(
        upgrade,
        location_id=location_id,
        ordered_location_id=location_id,
        node_id=found.server.node_id,
        server_size=found.server.size,
    )


def fulfil_if_grown(ledger: Ledger, upgrade: Reservation) -> Reservation:
    if ledger.view(upgrade.location_id).claim_of(upgrade).size != NOTHING:
        return upgrade
    grown = replace(upgrade, status=Status.FULFILLED, expires_at=None)
    return ledger.save(grown, "fulfilled", SYSTEM)
