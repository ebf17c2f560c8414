"""Letting two like holds change places, for an order that names the other one's node or ports.

The panel's `deployable` call cannot say whose order it is for, so the gateway may have offered a
buyer the place of another hold of the same size. The two then swap, and both still have room. This
is the one way in which a call changes holds before the panel accepts it, so a refusal undoes it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from app.keys.roles import GATEWAY
from app.placement.choice import place
from app.placement.filtering import FilterResult
from app.placement.ports import Allocation, PortRequest
from app.placement.sizes import Size
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, oldest_first
from app.reservations.unit_of_work import UnitOfWork

NO_PORTS = PortRequest(count=0)

Swap = Sequence[tuple[Reservation, Reservation]]  # each hold before and after


def like_holds(view: LocationView, held: Reservation, node_id: int) -> list[Reservation]:
    """The other holds on a node that `deployable` could have meant instead of this one."""
    return oldest_first(
        other
        for other in view.holds_on(node_id)
        if other.id != held.id and other.is_waiting_for(held.size) and not view.has_call(other)
    )


def trade_nodes(
    work: UnitOfWork,
    order: Reservation,
    held: Reservation,
    node_id: int,
    ports: tuple[Allocation, ...],
    among: Collection[str],
) -> Reservation | None:
    """A like hold, placed on this one's node, if that makes room for the order on the other."""
    view = work.view(held.location_id)
    others = [other for other in like_holds(view, held, node_id) if other.id in among]
    # Whichever of the two is larger must fit, since the hold goes there as well as the order.
    request = replace(order.request, size=Size(*map(max, order.size, held.size)))
    for other in sorted(others, key=lambda other: set(other.allocations).isdisjoint(ports)):
        fleet = view.fleet_without(held.id, other.id)
        rules = work.prefetched.rule_context([order, other])
        here = FilterResult(
            fleet, replace(request, ports=NO_PORTS), rules.constraints(0, {}), only=[node_id]
        )
        fleet = fleet.with_ports_held(node_id, order.ports, ports)  # It may be a twin.
        there = FilterResult(
            fleet, other.request, rules.constraints(1, {0: node_id}), only=[held.node_id]
        )
        if here.fits and there.fits:
            placement = place(there)
            return replace(other, node_id=placement.node_id, allocations=placement.allocations)
    return None


def make_swap(work: UnitOfWork, swap: Swap, reason: str) -> None:
    work.vacate(before.id for before, _ in swap)
    for before, after in swap:
        event = "changed" if after.node_id == before.node_id else "moved"
        work.save(after, event, GATEWAY, reason=reason, from_node_id=before.node_id)


def undo_swap(work: UnitOfWork, swap: Swap) -> None:
    """Put the holds back, unless one of them has changed since, or can no longer have its place."""
    if not swap:
        return
    view = work.view(swap[0][0].location_id)
    fleet, back = view.fleet_without(*(before.id for before, _ in swap)), []
    for before, after in swap:
        now, node = view.holds.get(before.id), fleet.get(before.node_id)
        if not now or not now.is_live or not node or view.has_call(now):
            return
        usage = view.usage_of(before)
        untouched = now.claim._replace(expires_at=None) == after.claim._replace(expires_at=None)
        if not untouched or node.short_of(usage.size) or not node.ports.offers(usage.allocations):
            return
        fleet = fleet.holding(node.id, usage)
        back.append((now, now.on(before.location_id, before.node_id, before.allocations)))
    if _rules_allow(work, back):
        make_swap(work, back, "the panel refused the order that it had swapped for")


def _rules_allow(work: UnitOfWork, swap: Swap) -> bool:
    if all(before.node_id == after.node_id for before, after in swap):
        return True
    rules, placed = work.prefetched.rule_context([after for _, after in swap]), dict[int, int]()
    for item, (_, after) in enumerate(swap):
        if not rules.constraints(item, placed).permits(after.node_id):
            return False
        placed[item] = after.node_id
    return True
