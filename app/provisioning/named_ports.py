"""Placing an order that names its ports, and with them its node."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from app.errors import NoCapacity, Refusal
from app.placement.node import Node
from app.placement.ports import Allocation, PortRequest
from app.provisioning.find_node import Placed, best_of
from app.provisioning.held_room import covers, fits_on_held_node
from app.provisioning.swaps import NO_PORTS, like_holds, trade_nodes
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork


class PortsTaken(Refusal):
    """Only the gateway meets this, and it answers in the panel's terms."""

    status, code, title = 409, "ports_taken", "Those ports cannot be had"
    field = "allocation.default"
    node_ids: Collection[int] = ()  # where another read of the panel might show them free

    @classmethod
    def on(cls, node_id: int) -> "PortsTaken":
        refusal = cls("A port is assigned to a server, or is held for another order.")
        refusal.node_ids = [node_id]
        return refusal


@dataclass(frozen=True, slots=True)
class NamedPorts:
    location_id: str
    node_id: int
    allocations: tuple[Allocation, ...]
    # Of the holds there that it might swap with, so that their rules can be fetched.
    neighbour_ids: frozenset[str] = frozenset()

    @property
    def location_ids(self) -> Collection[str]:
        return [self.location_id]


def place_on_named_ports(
    work: UnitOfWork, order: Reservation, held: Reservation | None, to: NamedPorts
) -> Placed:
    """Find the order room on that node, and then give it those ports. Like holds may make way."""
    view = work.view(to.location_id)
    decision, traded = _find_room(work, order, held, to)
    node = view.fleet_without(order.id, *(other.id for other in traded)).get(to.node_id)
    assert node is not None, "it has just been found to have room"

    in_the_way = []
    if held and not node.ports.offers(to.allocations):
        in_the_way = _holds_in_the_way(view, held, to, traded)
    for other in in_the_way:
        node = node.releasing(view.usage_of(other))
    if not node.ports.offers(to.allocations):
        raise PortsTaken.on(to.node_id)

    alone = order.ports.dedicated_ip and node.ports.is_unused(to.allocations[0].ip)
    ports = PortRequest(count=len(to.allocations), dedicated_ip=alone)
    order = replace(order, ordered_location_id=to.location_id, ports=ports)
    order = order.on(to.location_id, to.node_id, to.allocations)
    if not held or not (traded or in_the_way):
        return Placed(order, decision)

    node = node.holding(view.usage_of(order))
    given_up = held.allocations if _stays(held, to) else ()
    displaced = *traded, *_on_other_ports(view, node, in_the_way, given_up)
    own = held, held.on(to.location_id, to.node_id, to.allocations)
    return Placed(order, decision, swap=[own, *((view.holds[d.id], d) for d in displaced)])


def _find_room(
    work: UnitOfWork, order: Reservation, held: Reservation | None, to: NamedPorts
) -> tuple[dict[str, Any] | None, list[Reservation]]:
    """Return the decision if the order is placed anew, and any hold that trades nodes with it."""
    if held and _stays(held, to) and covers(work, held, order):
        return None, []
    try:
        portless = replace(order, ports=NO_PORTS)
        placed = best_of(work, portless, to.location_ids, only=[to.node_id], private=True)
    except NoCapacity:
        if held is None or held.node_is_gone:
            raise
        if _stays(held, to):
            if fits_on_held_node(work, held, order):
                return None, []
        elif _may_swap(work.view(to.location_id), held):
            other = trade_nodes(work, order, held, to.node_id, to.allocations, to.neighbour_ids)
            if other:
                return None, [other]
        raise
    return placed.decision, []


def _holds_in_the_way(
    view: LocationView, held: Reservation, to: NamedPorts, traded: list[Reservation]
) -> list[Reservation]:
    """The like holds that have some of the named ports, and may be given others instead."""
    if not (_may_swap(view, held) and (_stays(held, to) or traded)):
        return []
    gone = {other.id for other in traded}
    return [
        other
        for other in like_holds(view, held, to.node_id)
        if set(other.allocations) & set(to.allocations) and other.id not in gone
    ]


def _on_other_ports(
    view: LocationView, node: Node, holds: list[Reservation], given_up: tuple[Allocation, ...]
) -> list[Reservation]:
    """Give each hold new ports. Those given up come first, so that two holds just change places."""
    moved = []
    for hold in holds:
        if (ports := node.ports.pick(hold.ports, (*hold.allocations, *given_up))) is None:
            raise PortsTaken("A port is held for another order, which has no other to take.")
        moved.append(replace(hold, allocations=ports))
        node = node.holding(view.usage_of(moved[-1]))
    return moved


def _stays(held: Reservation, to: NamedPorts) -> bool:
    return held.node_id == to.node_id and not held.node_is_gone


def _may_swap(view: LocationView, held: Reservation) -> bool:
    return held.location_id == view.location.id and not view.has_call(held)
