"""Moving a hold to the very ports that a caller of the gateway has named.

The panel's `deployable` call cannot say whose order it is for, so the gateway may have offered
this buyer the place of another hold of the same size. The two then swap.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from app.errors import NoCapacity, Refusal
from app.keys.roles import GATEWAY
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.ports import Allocation, PortRequest
from app.provisioning.find_node import Placed, best_of, covers
from app.reservations.model import Reservation, oldest_first
from app.reservations.unit_of_work import UnitOfWork

NO_PORTS = PortRequest(count=0)


class PortsTaken(Refusal):
    """Only the gateway meets this, and it answers in the panel's terms."""

    status, code, title = 409, "ports_taken", "Those ports cannot be had"


@dataclass(frozen=True, slots=True)
class NamedPorts:
    """The caller has chosen the ports, and with them the node."""

    location_id: str
    node_id: int
    allocations: tuple[Allocation, ...]
    # Of the holds there that it might swap with, so that their rules can be fetched.
    neighbour_ids: frozenset[str] = frozenset()

    @property
    def location_ids(self) -> Collection[str]:
        return [self.location_id]


def hold_named_ports(
    work: UnitOfWork, hold: Reservation, held: Reservation | None, to: NamedPorts
) -> Placed:
    decision, displaced = None, []
    stays = held is not None and held.node_id == to.node_id
    if not (held and stays and covers(work, held, hold)):
        try:
            request = replace(hold.request, ports=NO_PORTS)
            hold, decision = best_of(work, hold, request, to.location_ids, frozenset([to.node_id]))
        except NoCapacity:
            if held is None or stays or (traded := _trade_nodes(work, hold, held, to)) is None:
                raise
            hold, displaced = replace(hold, node_id=to.node_id), [traded]

    view = work.view(to.location_id)
    in_the_way = [
        other
        for other in (_like(work, held, to) if held and (stays or displaced) else ())
        if set(other.allocations) & set(to.allocations)
        and other.id not in {d.id for d in displaced}
    ]
    node = view.fleet_without(hold.id, *(other.id for other in (*displaced, *in_the_way))).get(
        to.node_id
    )
    assert node is not None, "it has just been found to have room"
    if not node.ports.offers(to.allocations):
        raise PortsTaken("A port is assigned to a server, or is held for another order.")
    alone = hold.ports.dedicated_ip and node.ports.is_unused(to.allocations[0].ip)
    ports = PortRequest(count=len(to.allocations), dedicated_ip=alone)
    hold = replace(
        hold, ordered_location_id=to.location_id, ports=ports, allocations=to.allocations
    )

    node = node.holding(view.usage_of(hold))
    for other in in_the_way:
        if (others_ports := node.ports.pick(other.ports, other.allocations)) is None:
            raise PortsTaken("A port is held for another order, which has no other to take.")
        displaced.append(replace(other, allocations=others_ports))
        node = node.holding(view.usage_of(displaced[-1]))
    if displaced:
        work.vacate([hold.id, *(other.id for other in displaced)])
    for other in displaced:
        event = "changed" if other.node_id == to.node_id else "moved"
        work.save(other, event, GATEWAY, reason="swapped with a hold of the same size")
    return hold, decision


def _like(work: UnitOfWork, held: Reservation, to: NamedPorts) -> list[Reservation]:
    """The other holds on the named node that `deployable` could have meant instead of this one."""
    return oldest_first(
        other
        for other in work.view(to.location_id).holds.values()
        if other.node_id == to.node_id and other.id != held.id and other.is_waiting_for(held.size)
    )


def _trade_nodes(
    work: UnitOfWork, hold: Reservation, held: Reservation, to: NamedPorts
) -> Reservation | None:
    """A like hold, placed on this one's node, if that makes room for this one on the named node."""
    if held.location_id != to.location_id or held.node_is_gone:
        return None
    others = [other for other in _like(work, held, to) if other.id in to.neighbour_ids]
    for other in sorted(
        others, key=lambda other: set(other.allocations).isdisjoint(to.allocations)
    ):
        fleet = work.view(to.location_id).fleet_without(held.id, other.id)
        rule_context = work.prefetched.rule_context([hold, other])
        here = FilterResult(
            fleet,
            replace(hold.request, ports=NO_PORTS),
            rule_context.constraints(0, {}),
            only=[to.node_id],
        )
        fleet = fleet.with_ports_held(to.node_id, hold.ports, to.allocations)  # It may be a twin.
        there = FilterResult(
            fleet, other.request, rule_context.constraints(1, {0: to.node_id}), only=[held.node_id]
        )
        if here.fits and there.fits:
            placement = place(there)
            return replace(other, node_id=placement.node_id, allocations=placement.allocations)
    return None
