"""Claiming room for a server that a billing system is creating through the gateway."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace

from app.errors import ExternalIdInUse, NoCapacity
from app.keys.roles import GATEWAY
from app.placement.port_options import Ports
from app.placement.ports import PortRequest
from app.placement.request import RequestedServer
from app.placement.sizes import Size
from app.provisioning.calls import Begun, CallUnderWay, new_call, new_owner
from app.provisioning.deploy import Deploy, place_deployed
from app.provisioning.find_node import LacksPorts, Placed, nowhere
from app.provisioning.named_ports import NamedPorts, place_on_named_ports
from app.provisioning.orders import CreateOrder
from app.provisioning.swaps import make_swap
from app.reservations.claims import Claim
from app.reservations.commands.base import ForPaidOrder
from app.reservations.matching import by_priority, is_plainly_not_for
from app.reservations.model import UNPLACED, Reservation, Status
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


class ServerMayExist(ExternalIdInUse):
    """Only the panel can say: the mirror's server may be gone, or an earlier call have made one."""

    def __init__(self, detail: str, server_id: int | None = None) -> None:
        super().__init__(detail)
        self.server_id = server_id


@dataclass(frozen=True, slots=True)
class CreateServer(ForPaidOrder):
    """Begin a call that creates a server, for the order's hold or for a new one of the gateway's.

    A shop's hold is not changed. The call's claim overlaps it, wherever the order is placed.
    """

    order: CreateOrder
    room: Size  # its limits, with any overhead memory
    target: Deploy | NamedPorts
    known_absent: bool = False  # The panel has just said that it has no server with this id.
    is_final: bool = True  # or else a lack of ports is not yet a refusal: the panel is read again
    instead_of: Claim | None = None  # an attempt that has failed and left no server
    avoid: frozenset[int] = frozenset()  # the nodes that have failed it

    @property
    def _key(self) -> str | None:
        return external_key(self.order.external_id) if self.order.external_id else None

    def declare(self, needs: Needs) -> None:
        if self.instead_of:
            needs.claims = True
            needs.claim_owners.add(self.instead_of.owner)
        if self._key:
            needs.claims = True
            needs.external_keys.add(self._key)
            if isinstance(self.target, NamedPorts):
                needs.reservation_ids |= self.target.neighbour_ids

    def apply(self, work: UnitOfWork) -> Begun:
        earlier = self._earlier_calls(work)
        held = self._own_hold(work, earlier)
        has_room = held is not None and held.is_live
        placed = self._place(work, self._as_ordered(work, held), held if has_room else None)

        # Nothing has been changed so far, and nothing below refuses.
        if failed := self.instead_of:
            work.drop_claim(failed.owner)
            if failed.node_id in self.avoid:
                work.count_failure(failed)
        order = replace(placed.order, size=self.order.size)
        if held is None:
            work.create(order, placed.decision)
        elif held.client == GATEWAY and order.claim != held.claim:
            moved = {"from_node_id": held.node_id} if order.node_id != held.node_id else {}
            event = "moved" if moved else "changed"
            work.save(order, event, GATEWAY, decision=placed.decision, **moved)
        make_swap(work, placed.swap, "swapped with a hold of the same size")
        claim = order.claim._replace(
            owner=new_owner(),
            subject=order.id,
            expires_at=None,
            overhead_memory=self.order.overhead_memory or None,
            call=new_call(work.now, order.id, self.order.external_id, creates=True),
        )
        work.put_claim(claim)
        return Begun(claim, has_room, placed.tags, placed.swap)

    def _earlier_calls(self, work: UnitOfWork) -> list[Claim]:
        """Find this order's unsettled calls, and refuse unless it is safe to send another.

        The panel lets only one server have an external id, so a call that it may yet carry out is
        no bar: both keep their claims.
        """
        if found := work.prefetched.server_named(self._key):
            raise ServerMayExist("A server has that external_id.", found.server.id)
        if failed := self.instead_of:
            # A read ends the call of a sender who seems dead. Its server is then known by id alone.
            now = work.prefetched.claims.get(failed.owner)
            if now.server_id if now else not self._key:
                raise ServerMayExist("The failed call has left a server.")
            work.require_locked((now or failed).location_id)
        calls = work.prefetched.calls(
            lambda call: bool(self._key) and call.external_key == self._key
        )
        for claim in calls:
            work.require_locked(claim.location_id)
            if claim.call and not (failed and claim.owner == failed.owner):
                if not self.known_absent:
                    raise ServerMayExist("An earlier call may have made the server.")
                if claim.call.is_awaited(work.now):
                    raise CallUnderWay("A server with that external_id is being created.")
        return [*calls, *filter(None, [failed])]

    def _own_hold(self, work: UnitOfWork, earlier: Collection[Claim]) -> Reservation | None:
        """The reservation with the order's id, or the one that an earlier attempt made for it.

        A shortfall or a waiting hold is the order's too, though it has no room to give it.
        """
        memory, location_ids = self.order.size.memory, self.target.location_ids
        holds = [
            hold
            for hold in by_priority(work.prefetched.awaiting(self._key), memory)
            if hold.is_open or hold.status is Status.EXPIRED
            if hold.client == GATEWAY or not is_plainly_not_for(hold, memory, location_ids)
        ]
        made = (work.prefetched.reservations.get(claim.subject or "") for claim in earlier)
        own = [hold for hold in made if hold and hold.is_live and hold.client == GATEWAY]
        if held := next(iter([*own, *holds]), None):
            work.require_locked(held.location_id)
        return held

    def _as_ordered(self, work: UnitOfWork, held: Reservation | None) -> Reservation:
        ports = self.target.ports if isinstance(self.target, Deploy) else Ports()
        location_id = held.location_id if held else next(iter(self.target.location_ids), None)
        if location_id is None:
            work.freshness.require_fresh()
            raise nowhere()
        labels = self.target.labels if isinstance(self.target, Deploy) else ()
        requested = RequestedServer(self.room, ports, labels, egg=self.order.egg)
        request = requested.under(work.view(location_id).policy)
        if held:
            if not held.is_live:
                held = held.on(location_id, UNPLACED, ()).confirmed(work.now)
            wanted = request.ports if held.client == GATEWAY else _also(held.ports, ports)
            return replace(held, size=self.room, ports=wanted, labels=held.labels | request.labels)
        return Reservation(
            client=GATEWAY,
            status=Status.CONFIRMED,  # A billing system creates a server once it has been paid for.
            location_id=location_id,
            ordered_location_id=location_id,
            node_id=UNPLACED,
            size=self.room,
            ports=request.ports,
            labels=request.labels,
            prefer_labels=request.prefer_labels,
            egg=self.order.egg,
            # While another order's hold has the id, only the call knows it.
            external_id=None if work.prefetched.holders_of(self._key) else self.order.external_id,
            expires_at=None,
            paid_at=work.now,
            confirmed_at=work.now,
            created_at=work.now,
        )

    def _place(self, work: UnitOfWork, order: Reservation, held: Reservation | None) -> Placed:
        try:
            if isinstance(self.target, NamedPorts):
                return place_on_named_ports(work, order, held, self.target)
            return place_deployed(work, order, held, self.target, self.avoid)
        except NoCapacity as refusal:
            is_counted = not self.instead_of and (
                self.is_final or not isinstance(refusal, LacksPorts)
            )
            counting = work.counting_refusal(order.location_id, self.order.size.memory)
            with counting if is_counted else nullcontext():
                raise


def _also(held: PortRequest, deploy: Ports) -> PortRequest:
    ports = replace(held, dedicated_ip=held.dedicated_ip or deploy.dedicated_ip)
    return replace(ports, ranges=deploy.ranges, per_range=False) if deploy.ranges else ports
