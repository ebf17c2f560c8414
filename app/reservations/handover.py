"""The hand-over: a hold stops counting in the transaction in which its server starts to."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from app.inventory.queries import LocatedServer
from app.inventory.rows import Server
from app.keys.roles import GATEWAY
from app.placement.node import Node
from app.placement.sizes import NOTHING
from app.reservations.claims import Claim, PresentSize
from app.reservations.matching import TOLERANCE, by_priority, differences, match
from app.reservations.model import Fallback, Reservation, Shortfall, Status
from app.reservations.unit_of_work import SYSTEM, UnitOfWork

# A second try at a first install is a reinstall to the panel.
FAILED_INSTALL = ("install_failed", "reinstall_failed")


def hand_over(work: UnitOfWork, external_key: str) -> None:
    """Give the server with this external id, if there is one, to whoever is waiting for it."""
    if (first := work.prefetched.server_named(external_key)) is None:
        return
    for hold in by_priority(work.prefetched.awaiting(external_key), first.server.memory):
        hold = work.prefetched.reservations[hold.id]  # An earlier turn may have ended its risk.
        found, mismatched = match(work.prefetched, hold, has_room=hold.is_live)
        if _waits_for_an_answer(work, hold, (found or first).server):
            return
        if found and hold.status is Status.CANCELLED:
            why = {"resolved": hold.shortfall, "resolved_by_server_id": found.server.id}
            work.save(replace(hold, shortfall=None), "changed", SYSTEM, decision=None, **why)
        elif found:
            fulfil(work, hold, found, SYSTEM)
        elif mismatched != hold.mismatched_server_id:
            noted = replace(hold, mismatched_server_id=mismatched)
            work.save(noted, "changed", SYSTEM, mismatched_server_id=mismatched)


def _waits_for_an_answer(work: UnitOfWork, hold: Reservation, server: Server) -> bool:
    """Whether a gateway call is for other than just what the hold has, or than this server.

    The panel may yet delete the server and refuse the call, and the hold must then be as it was.
    """
    held = hold.claim
    return any(
        (call.node_id, call.size, call.allocations, call.dedicated_ip)
        != (held.node_id, held.size, held.allocations, held.dedicated_ip)
        or (call.server_id, call.node_id) != (server.id, server.node_id)
        for call in work.prefetched.calls_for(hold)
    )


def fulfil(
    work: UnitOfWork,
    hold: Reservation,
    found: LocatedServer,
    actor: str,
    *,
    after: str | None = None,
    order: Claim | None = None,
) -> Reservation:
    """Retire a hold whose server exists. `after` is the event that brought the two together.

    `order` is the claim of the gateway's call that made the server, to which the hold is adjusted.
    """
    server = found.server
    location_id = work.view(found.location_id or hold.location_id).location.id
    given = order or hold
    as_given = server.node_id == given.node_id and found.allocation in (None, *given.allocations)
    ports = given.allocations if as_given else tuple(filter(None, [found.allocation]))
    deadline = hold.expires_at
    if hold.status is Status.WAITING:  # It would come back as an offer that was made now.
        deadline = work.now + timedelta(seconds=hold.offer_seconds or 0)
    fallback = Fallback(hold.node_id, hold.allocations, deadline, order and hold.size)
    fulfilled = replace(
        hold.on(location_id, server.node_id, ports).without_shortfall(),
        status=Status.FULFILLED,
        server_id=server.id,
        server_gone=False,
        mismatched_server_id=None,
        kept_ip=order.dedicated_ip if order else ip_to_keep(work, hold, found),
        fallback=None if is_installed(server) else fallback,
        at_risk=None,
        expires_at=None,
    )
    if order and order.call:
        fulfilled = replace(
            fulfilled,
            size=order.size or hold.size,
            ports=replace(hold.ports, dedicated_ip=True) if order.dedicated_ip else hold.ports,
            external_id=hold.external_id or order.call.external_id,
        )
    if after:
        moved: dict[str, Any] = {"from_node_id": hold.node_id} if after == "moved" else {}
        work.save(fulfilled, after, actor, **moved)
    return work.save(fulfilled, "fulfilled", actor, differences=differences(hold, found))


def is_installed(server: Server) -> bool:
    return server.status not in ("installing", *FAILED_INSTALL)


def ip_to_keep(work: UnitOfWork, hold: Reservation, found: LocatedServer) -> str | None:
    """A dedicated IP stays exclusive, unless the server was put on one that others use."""
    if not hold.ports.dedicated_ip or not found.allocation or not found.location_id:
        return None
    ip, node_id = found.allocation.ip, found.server.node_id
    still_held = hold.id in work.view(hold.location_id).holds and hold.node_id == node_id
    if still_held and ip == hold.ports.dedicated_ip_of(hold.allocations):
        return ip
    node = work.view(found.location_id).node(node_id)
    return ip if node and not found.shares_its_ip and not node.ports.is_held(ip) else None


def give_back(work: UnitOfWork, hold: Reservation, gone_nodes: Mapping[int, str]) -> None:
    """Turn a reservation back into a hold, because its server went before it was ever installed.

    The panel deletes a server whose install cannot start, and staff delete one whose install
    failed. The sale is not lost with it. `gone_nodes` has the UUIDs of the nodes that the same
    read found gone.
    """
    fallback, vanished_server_id = hold.fallback, hold.server_id
    assert fallback is not None
    back = replace(hold, server_id=None, server_gone=False, fallback=None).without_shortfall()
    back = replace(back, size=fallback.size or hold.size)
    if hold.client == GATEWAY:  # Nobody holds its id, so nobody would ever cancel it.
        work.save(back.cancelled(), "cancelled", SYSTEM, reason="its server was never installed")
        return

    id_is_taken = bool(work.prefetched.holders_of(hold.external_key))
    if hold.paid_at:
        back = back.confirmed(hold.paid_at)
        if id_is_taken:
            back = back.falling_short(Shortfall.EXTERNAL_ID_IN_USE, work.now)
    else:
        deadline = work.now if id_is_taken else fallback.expires_at
        back = replace(back, status=Status.PENDING, expires_at=deadline)

    back = _on_a_node(work, back, fallback, gone_nodes)
    back = work.save(back, "reverted", SYSTEM, vanished_server_id=vanished_server_id)
    # The billing system may already have tried again.
    if successor := match(work.prefetched, back, has_room=True).own:
        fulfil(work, back, successor, SYSTEM)
    elif back.has_lapsed(work.now):
        work.save(back.as_of(work.now), "expired", SYSTEM)


def _on_a_node(
    work: UnitOfWork, hold: Reservation, fallback: Fallback, gone_nodes: Mapping[int, str]
) -> Reservation:
    """Put a returning hold on its own node or, if that was sold on, on its server's."""
    own, freed = (
        None if node_id in gone_nodes else _find(work, node_id, hold)
        for node_id in (fallback.node_id, hold.node_id)
    )
    permitted = work.prefetched.constraints_for(hold).permits(fallback.node_id)
    goes_home = own is not None and permitted and _has_room(own.node, hold)
    chosen = own if goes_home else freed or own
    if chosen is None:
        return replace(hold, allocations=(), gone_node_uuid=gone_nodes.get(hold.node_id, ""))
    keep = fallback.allocations if chosen.node.id == fallback.node_id else hold.allocations
    return hold.on(
        chosen.location_id, chosen.node.id, chosen.node.ports.pick(hold.ports, keep) or ()
    )


class _Found(NamedTuple):
    location_id: str
    node: Node


def _find(work: UnitOfWork, node_id: int, hold: Reservation) -> _Found | None:
    """The node as it is to this hold, which may use the room that its own call has claimed."""
    work.require_locked(hold.ordered_location_id)
    for location_id, view in work.views.items():
        if view.node(node_id) and (node := view.fleet_without(hold.id).get(node_id)):
            return _Found(location_id, node)
    return None


def _has_room(node: Node, hold: Reservation) -> bool:
    fits = node.free_slots >= 1 and not node.short_of(node.policy.charge(hold.size))
    return fits and node.ports.pick(hold.ports) is not None


def following(upgrade: Reservation, found: LocatedServer) -> Reservation:
    """An upgrade, brought up to date with its server's place and size."""
    location_id = found.location_id or upgrade.location_id
    return replace(
        upgrade,
        location_id=location_id,
        ordered_location_id=location_id,
        node_id=found.server.node_id,
        grows_from=PresentSize.of(found.server),
    )


def has_grown(work: UnitOfWork, upgrade: Reservation) -> bool:
    """Whether its server already has all that the upgrade asks for."""
    return upgrade.charge(work.policy_of(upgrade)) == NOTHING


def fulfil_if_grown(work: UnitOfWork, upgrade: Reservation) -> Reservation:
    return _fulfil_upgrade(work, upgrade) if has_grown(work, upgrade) else upgrade


def fulfil_if_nearly_grown(work: UnitOfWork, upgrade: Reservation, before: PresentSize) -> None:
    """Fulfil an upgrade whose server has just grown to within a tenth of each of its totals.

    A billing module may count 4 GB as 4000. The rest would be held for ever.
    """
    policy = work.policy_of(upgrade)
    lacked, lacks = replace(upgrade, grows_from=before).charge(policy), upgrade.charge(policy)
    amounts = zip(lacked, lacks, policy.charge(upgrade.size), strict=True)
    if all(not now or (now < then and now <= whole * TOLERANCE) for then, now, whole in amounts):
        _fulfil_upgrade(work, upgrade)


def _fulfil_upgrade(work: UnitOfWork, upgrade: Reservation) -> Reservation:
    grown = replace(upgrade.without_shortfall(), status=Status.FULFILLED, expires_at=None)
    return work.save(grown, "fulfilled", SYSTEM)
