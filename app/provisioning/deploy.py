"""Placing an order that leaves its node and ports to the panel, and so to Roost."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from app.errors import NoCapacity, PanelUnavailable
from app.placement.port_options import Ports
from app.placement.ports import Allocation, PortRequest
from app.provisioning.find_node import Placed, best_of
from app.provisioning.held_room import covers, fits_on_held_node
from app.provisioning.named_ports import PortsTaken
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork

TagsByNode = Mapping[int, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Deploy:
    location_ids: Collection[str]
    node_ids: frozenset[int] | None  # narrows the locations, as tags do
    ports: Ports
    additional: tuple[Allocation, ...] = ()  # that the order names, on its only node
    labels: frozenset[str] = frozenset()  # Pterodactyl 2's `deploy.tags`
    # Where the panel can make a server with no port: gives the nodes that it can be led to.
    without_port: Callable[[], TagsByNode] | None = None


@dataclass(frozen=True, slots=True)
class _Way:
    """One way to meet an order's wish for ports."""

    ports: PortRequest
    node_ids: Collection[int] | None
    tags: TagsByNode | None = None

    def tagged(self, placed: Placed) -> Placed:
        return replace(placed, tags=self.tags[placed.order.node_id] if self.tags else None)


def place_deployed(
    work: UnitOfWork,
    order: Reservation,
    held: Reservation | None,
    to: Deploy,
    avoid: Collection[int],
) -> Placed:
    """Use the held node and ports if they will do, and otherwise find the best.

    A node in trouble is left for any other that has room. If none has, the room that was promised
    is better than none, unless its node is down.
    """
    if to.additional:
        return _with_additional_ports(work, order, held, to, avoid)
    on_held = prefer = None
    is_covered = held is not None and covers(work, held, order)
    if held and held.node_id not in avoid and not held.node_is_gone:
        fleet = work.view(held.location_id).fleet
        node = fleet.get(held.node_id)
        if node and not node.health.is_down:
            on_held = _on_held_node(work, order, held, to)
            closed = node.policy.drain or node.mirrored.maintenance_mode or node.closures > 0
            prefer = None if closed or fleet.is_failing(node.id) else node.id
    if on_held and is_covered and prefer and work.prefetched.constraints_for(order).permits(prefer):
        return on_held
    try:
        return _anywhere(work, order, to, avoid, prefer)
    except (NoCapacity, PanelUnavailable):
        if on_held:
            return on_held
        raise


def _ways(order: Reservation, to: Deploy) -> Iterator[_Way]:
    if order.ports.count == 0 and to.without_port:
        tags = to.without_port()
        yield _Way(order.ports, tags.keys() & (tags if to.node_ids is None else to.node_ids), tags)
    yield _Way(replace(order.ports, count=order.ports.count or 1), to.node_ids)
    if to.ports.ranges and order.ports.count > 1:
        # A `port_range` is meant for one port, and may be too narrow for all that were held.
        yield _Way(replace(order.ports, count=1), to.node_ids)


def _on_held_node(
    work: UnitOfWork, order: Reservation, held: Reservation, to: Deploy
) -> Placed | None:
    """The node need not be on sale, and an order that the hold covers needs no fresh figures."""
    if held.location_id not in to.location_ids or not fits_on_held_node(work, held, order):
        return None
    view = work.view(held.location_id)
    node = view.fleet_without(held.id).get(held.node_id)
    assert node is not None
    for way in _ways(order, to):
        if way.node_ids is not None and node.id not in way.node_ids:
            continue
        if way.ports.count and _held_ports_will_do(work, held, way.ports):
            return Placed(replace(order, ports=held.ports))
        if (ports := node.ports.pick(way.ports, held.allocations)) is not None:
            return way.tagged(Placed(replace(order, ports=way.ports, allocations=ports)))
    return None


def _held_ports_will_do(work: UnitOfWork, held: Reservation, wanted: PortRequest) -> bool:
    view = work.view(held.location_id)
    node, usage = view.node(held.node_id), view.usage_of(held)
    return bool(
        node
        and held.allocations
        and wanted.acceptable >> held.allocations[0].port & 1
        and wanted.dedicated_ip == held.ports.dedicated_ip
        and node.ports.intact(usage.allocations, usage.dedicated_ip)
    )


def _anywhere(
    work: UnitOfWork, order: Reservation, to: Deploy, avoid: Collection[int], prefer: int | None
) -> Placed:
    for way in _ways(order, to):
        try:
            wanted, where = replace(order, ports=way.ports), to.location_ids
            return way.tagged(
                best_of(work, wanted, where, only=way.node_ids, avoid=avoid, prefer=prefer)
            )
        except NoCapacity as refusal:
            last_refusal = refusal
    raise last_refusal


def _with_additional_ports(
    work: UnitOfWork,
    order: Reservation,
    held: Reservation | None,
    to: Deploy,
    avoid: Collection[int],
) -> Placed:
    """Choose the primary port as for any order, on the node of the others that it names."""
    placed = place_deployed(work, order, held, replace(to, additional=(), without_port=None), avoid)
    order = placed.order
    node = work.view(order.location_id).fleet_without(order.id).get(order.node_id)
    assert node is not None
    if not node.ports.offers(to.additional):
        refusal = PortsTaken.on(node.id)
        refusal.field = "allocation.additional"
        raise refusal
    others = node.ports.holding(to.additional, None).pick(order.ports, order.allocations)
    ports = tuple(dict.fromkeys([*(others or order.allocations), *to.additional]))
    wanted = replace(order.ports, count=len(ports), ranges=(), per_range=False, adjacent=False)
    return replace(placed, order=replace(order, ports=wanted, allocations=ports))
