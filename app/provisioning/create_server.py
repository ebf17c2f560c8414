"""Finding or making the hold for a server that a billing system is creating through the gateway."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from app.errors import Busy, ExternalIdInUse, NoCapacity
from app.keys.roles import GATEWAY
from app.placement.port_options import Ports
from app.placement.ports import PortRequest
from app.placement.request import RequestedServer
from app.placement.sizes import Size
from app.provisioning.find_node import Placed, best_of, covers
from app.provisioning.in_flight import Forwarded, forward
from app.provisioning.named_ports import NamedPorts, hold_named_ports
from app.reservations.matching import by_priority
from app.reservations.model import UNPLACED, Forwarding, Reservation, Risk, Status
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


class ServerMayExist(ExternalIdInUse):
    """Only the panel can say: the mirror's server may be gone, or an earlier call have made one."""

    def __init__(self, detail: str, server_id: int | None = None) -> None:
        super().__init__(detail)
        self.server_id = server_id


@dataclass(frozen=True, slots=True)
class Deploy:
    """The caller leaves the node to Roost."""

    location_ids: Collection[str]
    node_ids: frozenset[int] | None  # narrows the locations, as Pelican's tags do
    ports: Ports


@dataclass(frozen=True, slots=True)
class CreateServer:
    size: Size
    egg: int | None
    external_id: str | None
    target: Deploy | NamedPorts
    known_absent: bool = False  # The panel has just said that it has no server with this id.

    def declare(self, needs: Needs) -> None:
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))
            if isinstance(self.target, NamedPorts):
                needs.reservation_ids |= self.target.neighbour_ids

    def apply(self, work: UnitOfWork) -> Forwarded:
        held = self._own_hold(work)
        hold = self._as_ordered(work, held)
        with work.counting_refusal(hold.location_id, self.size.memory):
            if isinstance(self.target, NamedPorts):
                hold, decision = hold_named_ports(work, hold, held, self.target)
            else:
                hold, decision = _deploy(work, hold, held, self.target)
        return forward(work, hold, held, decision)

    def _own_hold(self, work: UnitOfWork) -> Reservation | None:
        key = self.external_id and external_key(self.external_id)
        if found := work.prefetched.server_named(key):
            raise ServerMayExist("A server has that external_id.", found.server.id)
        held = next(iter(by_priority(work.prefetched.holders_of(key), self.size.memory)), None)
        if held:
            work.view(held.location_id)
            if held.is_in_flight(work.now):
                raise ExternalIdInUse("A server with that external_id is being created.")
            if held.forwarding:
                self._require_safe_retry(work, held, held.forwarding)
        return held

    def _require_safe_retry(self, work: UnitOfWork, held: Reservation, doubt: Forwarding) -> None:
        if not self.known_absent:
            raise ServerMayExist("An earlier call may have made the server.")
        elsewhere = isinstance(self.target, NamedPorts) and self.target.node_id != held.node_id
        if work.now < doubt.settle_at and (elsewhere or self.size != held.size):
            raise Busy("The panel may yet carry out an earlier, different call for this order.")

    def _as_ordered(self, work: UnitOfWork, held: Reservation | None) -> Reservation:
        ports = self.target.ports if isinstance(self.target, Deploy) else Ports()
        location_id = held.location_id if held else next(iter(self.target.location_ids), None)
        if location_id is None:
            work.freshness.require_fresh()
            raise NoCapacity("The order names no location that has a node.", limited_by=[])
        request = RequestedServer(self.size, ports, egg=self.egg).under(
            work.view(location_id).policy
        )
        if held:
            labels = held.labels | request.labels
            ports_wanted = _at_least_one(_also(held.ports, ports))
            return replace(held, size=self.size, ports=ports_wanted, labels=labels)
        return Reservation(
            client=GATEWAY,
            status=Status.CONFIRMED,  # A billing system creates a server once it has been paid for.
            location_id=location_id,
            ordered_location_id=location_id,
            node_id=UNPLACED,
            size=self.size,
            ports=_at_least_one(request.ports),
            labels=request.labels,
            prefer_labels=request.prefer_labels,
            egg=self.egg,
            external_id=self.external_id,
            expires_at=None,
            paid_at=work.now,
            confirmed_at=work.now,
            created_at=work.now,
        )


def _also(held: PortRequest, deploy: Ports) -> PortRequest:
    ports = replace(held, dedicated_ip=held.dedicated_ip or deploy.dedicated_ip)
    return replace(ports, ranges=deploy.ranges, per_range=False) if deploy.ranges else ports


def _at_least_one(ports: PortRequest) -> PortRequest:
    return ports if ports.count else replace(ports, count=1)


def _deploy(work: UnitOfWork, hold: Reservation, held: Reservation | None, to: Deploy) -> Placed:
    if held is None:
        return best_of(work, hold, hold.request, to.location_ids, to.node_ids)
    if not _may_stay(work, held, hold, to) or not _ports_will_do(work, held, hold):
        return _adjust(work, hold, held, to)
    if held.at_risk is Risk.NODE_IN_MAINTENANCE and not work.freshness.stale:
        with suppress(NoCapacity):  # Otherwise the room that was promised is better than none.
            return best_of(work, hold, hold.request, to.location_ids, to.node_ids)
    return replace(hold, ports=held.ports, ordered_location_id=held.location_id), None


def _adjust(work: UnitOfWork, hold: Reservation, held: Reservation, to: Deploy) -> Placed:
    if work.freshness.stale and _may_stay(work, held, hold, to):  # Only its ports must change.
        node = work.view(held.location_id).fleet_without(held.id).get(held.node_id)
        if node and (ports := node.ports.pick(hold.ports)):
            return replace(hold, allocations=ports), None
    try:
        return best_of(work, hold, hold.request, to.location_ids, to.node_ids)
    except NoCapacity:
        if not to.ports.ranges or hold.ports.count == 1:
            raise
    # A `port_range` is meant for one port, and may be too narrow for all that were held.
    hold = replace(hold, ports=replace(hold.ports, count=1))
    return best_of(work, hold, hold.request, to.location_ids, to.node_ids)


def _may_stay(work: UnitOfWork, held: Reservation, hold: Reservation, to: Deploy) -> bool:
    permitted = to.node_ids is None or held.node_id in to.node_ids
    return permitted and held.location_id in to.location_ids and covers(work, held, hold)


def _ports_will_do(work: UnitOfWork, held: Reservation, hold: Reservation) -> bool:
    view = work.view(held.location_id)
    node, usage = view.node(held.node_id), view.usage_of(held)
    return bool(
        node
        and held.allocations
        and hold.ports.acceptable >> held.allocations[0].port & 1
        and hold.ports.dedicated_ip == held.ports.dedicated_ip
        and node.ports.intact(usage.allocations, usage.dedicated_ip)
    )
