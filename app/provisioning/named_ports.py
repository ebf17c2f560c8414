"""Placing an order that names its ports, and with them its node."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from app.errors import NoCapacity, Refusal
from app.placement.ports import Allocation, PortRequest
from app.provisioning.find_node import Placed, best_of
from app.provisioning.held_room import covers, fits_on_held_node
from app.provisioning.swaps import NO_PORTS, like_holds, trade_nodes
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
    view, decision, displaced = work.view(to.location_id), None, []
    may_swap = held is not None and held.location_id == to.location_id and not view.has_call(held)
    stays = held is not None and held.node_id == to.node_id and not held.node_is_gone
    if not (held and stays and covers(work, held, order)):
        try:
            portless = replace(order, ports=NO_PORTS)
            where = to.location_ids
            decision = best_of(work, portless, where, only=[to.node_id], private=True).decision
        except NoCapacity:
            traded = None
            if held and may_swap and not stays and not held.node_is_gone:
                traded = trade_nodes(
                    work, order, held, to.node_id, to.allocations, to.neighbour_ids
                )
            if traded:
                displaced.append(traded)
            elif not (held and stays and fits_on_held_node(work, held, order)):
                raise

    node = view.fleet_without(order.id, *(other.id for other in displaced)).get(to.node_id)
    assert node is not None, "it has just been found to have room"
    in_the_way = []
    if held and may_swap and (stays or displaced) and not node.ports.offers(to.allocations):
        in_the_way = [
            other
            for other in like_holds(view, held, to.node_id)
            if set(other.allocations) & set(to.allocations)
            and other.id not in {each.id for each in displaced}
        ]
        for other in in_the_way:
            node = node.releasing(view.usage_of(other))
    if not node.ports.offers(to.allocations):
        raise PortsTaken.on(to.node_id)

    alone = order.ports.dedicated_ip and node.ports.is_unused(to.allocations[0].ip)
    ports = PortRequest(count=len(to.allocations), dedicated_ip=alone)
    order = replace(order, ordered_location_id=to.location_id, ports=ports)
    order = order.on(to.location_id, to.node_id, to.allocations)
    node = node.holding(view.usage_of(order))
    for other in in_the_way:
        # The ports that this order's hold gives up come first, so that the two just change places.
        offered = *other.allocations, *(held.allocations if held and stays else ())
        if (others_ports := node.ports.pick(other.ports, offered)) is None:
            raise PortsTaken("A port is held for another order, which has no other to take.")
        displaced.append(replace(other, allocations=others_ports))
        node = node.holding(view.usage_of(displaced[-1]))
    if not held or not displaced:
        return Placed(order, decision)
    own = held, held.on(to.location_id, to.node_id, to.allocations)
    return Placed(order, decision, swap=[own, *((view.holds[d.id], d) for d in displaced)])
