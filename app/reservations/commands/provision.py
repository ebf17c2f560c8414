"""Finding or making the hold for a server that a billing system is creating through the gateway."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from app.errors import ExternalIdInUse, NoCapacity, PortsTaken
from app.placement.choice import Placement, no_capacity, place
from app.placement.port_keys import Ports
from app.placement.ports import Allocation, PortRequest
from app.placement.sizes import Size
from app.placement.survey import Survey
from app.placement.want import Ask, Want
from app.reservations.commands.forwarding import Forwarded, forward
from app.reservations.facts import Needs
from app.reservations.ledger import Ledger
from app.reservations.model import GATEWAY, UNPLACED, Reservation, Risk, Status
from app.values import external_key


@dataclass(frozen=True, slots=True)
class Deploy:
    """The caller leaves the node to Roost."""

    location_ids: Collection[str]
    node_ids: frozenset[int] | None  # narrows the locations, as Pelican's tags do
    ports: Ports


@dataclass(frozen=True, slots=True)
class Pinned:
    """The caller has chosen the ports, and with them the node."""

    location_id: str
    node_id: int
    allocations: tuple[Allocation, ...]

    @property
    def location_ids(self) -> Collection[str]:
        return [self.location_id]


Seated = tuple[Reservation, dict[str, Any] | None]


@dataclass(frozen=True, slots=True)
class Provision:
    size: Size
    egg: int | None
    external_id: str | None
    target: Deploy | Pinned

    def declare(self, needs: Needs) -> None:
        if self.external_id:
            needs.external_keys.add(external_key(self.external_id))

    def apply(self, ledger: Ledger) -> Forwarded:
        held = self._own_hold(ledger)
        hold = self._as_ordered(ledger, held)
        if isinstance(self.target, Pinned):
            hold, decision = _pin(ledger, hold, held, self.target)
        else:
            hold, decision = _deploy(ledger, hold, held, self.target)
        return forward(ledger, hold, held, decision)

    def _own_hold(self, ledger: Ledger) -> Reservation | None:
        key = self.external_id and external_key(self.external_id)
        if found := ledger.facts.server_named(key):
            raise ExternalIdInUse("A server has that external_id.", server_id=found.server.id)
        if held := ledger.facts.holder_of(key):
            ledger.view(held.location_id)
            if held.is_in_flight(ledger.now):
                raise ExternalIdInUse("A server with that external_id is being created.")
        return held

    def _as_ordered(self, ledger: Ledger, held: Reservation | None) -> Reservation:
        ports = self.target.ports if isinstance(self.target, Deploy) else Ports()
        location_id = held.location_id if held else next(iter(self.target.location_ids), None)
        if location_id is None:
            ledger.freshness.require_fresh()
            raise NoCapacity("The order names no location that has a node.", limited_by=[])
        want = Ask(self.size, ports, egg=self.egg).under(ledger.view(location_id).policy)
        if held:
            labels = held.labels | want.labels
            ports_wanted = _at_least_one(_also(held.ports, ports))
            return replace(held, size=self.size, ports=ports_wanted, labels=labels)
        return Reservation(
            client=GATEWAY,
            status=Status.CONFIRMED,  # A billing system creates a server once it has been paid for.
            location_id=location_id,
            ordered_location_id=location_id,
            node_id=UNPLACED,
            size=self.size,
            ports=_at_least_one(want.ports),
            labels=want.labels,
            prefer_labels=want.prefer_labels,
            egg=self.egg,
            external_id=self.external_id,
            expires_at=None,
            confirmed_at=ledger.now,
            created_at=ledger.now,
        )


def _also(held: PortRequest, deploy: Ports) -> PortRequest:
    ports = replace(held, dedicated_ip=held.dedicated_ip or deploy.dedicated_ip)
    return replace(ports, ranges=deploy.ranges, per_range=False) if deploy.ranges else ports


def _at_least_one(ports: PortRequest) -> PortRequest:
    return ports if ports.count else replace(ports, count=1)


def _covers(ledger: Ledger, held: Reservation, hold: Reservation) -> bool:
    """Whether what is already held is enough for the order, on the node where it is held."""
    view = ledger.view(held.location_id)
    node = view.node(held.node_id)
    if node is None or not view.claim_of(hold).size.within(view.claim_of(held).size):
        return False
    suits = hold.labels <= held.labels | node.labels
    return suits and (ledger.freshness.stale or not node.overfull_in(view.claim_of(held).size))


def _deploy(ledger: Ledger, hold: Reservation, held: Reservation | None, to: Deploy) -> Seated:
    if held is None or not _serves(ledger, held, hold, to):
        return _best_of(ledger, hold, hold.want, to.location_ids, to.node_ids)
    if held.at_risk is Risk.NODE_IN_MAINTENANCE and not ledger.freshness.stale:
        with suppress(NoCapacity):  # Otherwise the room that was promised is better than none.
            return _best_of(ledger, hold, hold.want, to.location_ids, to.node_ids)
    return replace(hold, ports=held.ports, ordered_location_id=held.location_id), None


def _serves(ledger: Ledger, held: Reservation, hold: Reservation, to: Deploy) -> bool:
    view = ledger.view(held.location_id)
    node, claim = view.node(held.node_id), view.claim_of(held)
    return bool(
        node
        and held.location_id in to.location_ids
        and (to.node_ids is None or node.id in to.node_ids)
        and _covers(ledger, held, hold)
        and held.allocations
        and hold.ports.acceptable >> held.allocations[0].port & 1
        and hold.ports.dedicated_ip == held.ports.dedicated_ip
        and node.ports.intact(claim.allocations, claim.dedicated_ip)
    )


def _best_of(
    ledger: Ledger,
    hold: Reservation,
    want: Want,
    location_ids: Collection[str],
    node_ids: frozenset[int] | None,
) -> Seated:
    """The best node of several locations. The hold's own wins, if it will do."""
    ledger.freshness.require_fresh()
    bounds = ledger.facts.ties([hold]).bounds(0, {})
    surveys = {
        location_id: Survey(
            ledger.view(location_id).fleet_without(hold.id), want, bounds, only=node_ids
        )
        for location_id in location_ids
    }
    placements: dict[str, Placement] = {
        location_id: place(survey, ledger.random, prefer=hold.node_id, keep=hold.allocations)
        for location_id, survey in surveys.items()
        if survey.fits
    }
    if not placements:
        raise no_capacity(*surveys.values())
    location_id, best = max(
        placements.items(), key=lambda entry: (entry[1].node_id == hold.node_id, entry[1].merit)
    )
    hold = replace(hold, location_id=location_id, ordered_location_id=location_id)
    return replace(hold, node_id=best.node_id, allocations=best.allocations), best.decision


def _pin(ledger: Ledger, hold: Reservation, held: Reservation | None, to: Pinned) -> Seated:
    decision = None
    if not (held and held.node_id == to.node_id and _covers(ledger, held, hold)):
        but_ports = replace(hold.want, ports=PortRequest(count=0))
        hold, decision = _best_of(ledger, hold, but_ports, to.location_ids, frozenset([to.node_id]))

    view = ledger.view(to.location_id)
    node = view.fleet_without(hold.id).get(to.node_id)
    assert node is not None, "it has just been found to have room"
    # `deployable` cannot tell whose hold is whose, so it may have offered a like hold's ports.
    displaced = [
        other
        for other in view.holds.values()
        if held
        and other.id != held.id
        and other.is_like(held)
        and not other.forwarding
        and set(other.allocations) & set(to.allocations)
    ]
    for other in displaced:
        node = node.releasing(view.claim_of(other))
    if not node.ports.offers(to.allocations):
        raise PortsTaken("A port is assigned to a server, or is held for another order.")
    alone = hold.ports.dedicated_ip and node.ports.is_unused(to.allocations[0].ip)
    hold = replace(
        hold,
        ordered_location_id=to.location_id,
        ports=PortRequest(count=len(to.allocations), dedicated_ip=alone),
        allocations=to.allocations,
    )

    node = node.holding(view.claim_of(hold))
    swapped = []
    for other in displaced:
        if (ports := node.ports.pick(other.ports, other.allocations)) is None:
            raise PortsTaken("A port is held for another order, which has no other to take.")
        swapped.append(replace(other, allocations=ports))
        node = node.holding(view.claim_of(swapped[-1]))
    if held and swapped:  # Its old ports must be free before the others take them.
        ledger.save(replace(held, allocations=(), ports=PortRequest(count=0)), None, GATEWAY)
    for other in swapped:
        ledger.save(other, "changed", GATEWAY, reason="its ports were swapped with a like hold's")
    return hold, decision
