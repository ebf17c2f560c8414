"""Holding the increase for a server that is to grow, on its own node."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from app.db.bulk import as_json
from app.errors import InvalidState, NoCapacity, PanelUnavailable, ServerNotFound
from app.inventory.queries import LocatedServer
from app.placement.choice import refusal
from app.placement.node import Node
from app.placement.ports import PortRequest
from app.placement.sizes import NOTHING, Limits, Size
from app.reservations.claims import Claim, PresentSize, larger, subject_of_server, transfer_owner
from app.reservations.commands.base import superseded, take_out_of_line
from app.reservations.commands.checks import require_no_hoarding
from app.reservations.handover import fulfil_if_grown
from app.reservations.location_view import LocationView
from app.reservations.matching import sales_in
from app.reservations.model import DEFAULT_TTL, Kind, Reservation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork
from app.values import external_key


class ServerReference(NamedTuple):
    """One of the two."""

    server_id: int | None = None
    external_id: str | None = None

    @property
    def ids(self) -> list[int]:
        return [self.server_id] if self.server_id else []

    @property
    def external_keys(self) -> list[str]:
        return [external_key(self.external_id)] if self.external_id else []

    def not_found(self) -> ServerNotFound:
        name = (
            f"server_id {self.server_id}" if self.server_id else f"external_id {self.external_id!r}"
        )
        return ServerNotFound(f"The panel had no server with the {name} when it was last read.")


@dataclass(frozen=True, slots=True)
class Upgrade:
    client: str
    server: ServerReference
    size: Size
    ttl: timedelta = DEFAULT_TTL
    customer: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    confined_to: str | None = None  # as in `Caller`

    def declare(self, needs: Needs) -> None:
        needs.server_ids.update(self.server.ids)
        needs.external_keys.update(self.server.external_keys)

    def apply(self, work: UnitOfWork) -> list[Reservation]:
        work.freshness.require_fresh()
        upgrade = self.draft(work)
        if work.prefetched.upgrade_of(upgrade.server_id):
            raise InvalidState("The server already has a live upgrade. Edit or cancel that one.")
        earlier = superseded(work, self.client, work.prefetched.reservations_of(upgrade.server_id))
        with work.counting_refusal(upgrade.location_id, self.size.memory):
            require_room_to_grow(work, upgrade)
        require_no_hoarding(work.view(upgrade.location_id), [upgrade])
        for shortfall in earlier:
            take_out_of_line(work, shortfall, self.client)
        return [fulfil_if_grown(work, work.create(upgrade))]

    def draft(self, work: UnitOfWork) -> Reservation:
        found = work.prefetched.server(self.server.server_id) or work.prefetched.server_named(
            next(iter(self.server.external_keys), None)
        )
        if found is None or not is_open_to(
            self.confined_to, work.prefetched.reservations_of(found.server.id)
        ):
            raise self.server.not_found()
        view = work.view(location_of(found))
        return Reservation(
            client=self.client,
            kind=Kind.UPGRADE,
            location_id=view.location.id,
            ordered_location_id=view.location.id,
            node_id=found.server.node_id,
            size=self.size,
            ports=PortRequest(count=0),
            external_id=found.server.external_id,
            customer=self.customer,
            metadata_json=as_json(self.metadata),
            server_id=found.server.id,
            grows_from=PresentSize.of(found.server),
            expires_at=work.now + self.ttl,
            created_at=work.now,
        )


def is_open_to(client: str | None, of_server: Iterable[Reservation]) -> bool:
    """Whether a client may upgrade the server with these reservations: no other has sold it."""
    sellers = {sale.client for sale in sales_in(of_server) if sale.present_server_id}
    return client is None or not sellers or client in sellers


def location_of(found: LocatedServer) -> str:
    if found.location_id is None:
        raise _node_unread()
    return found.location_id


def require_room_to_grow(work: UnitOfWork, upgrade: Reservation) -> None:
    make_room_for(work, upgrade.claim._replace(server_id=upgrade.server_id))


def make_room_for(work: UnitOfWork, claim: Claim) -> None:
    """Refuse a claim for an existing server, unless its node has the room that it adds.

    If the server is being transferred, or a move plan is to take it elsewhere, the other node must
    have that room too, and it is claimed.
    """
    assert claim.size is not None
    _require_room(work, claim)
    transfer = work.prefetched.claims.get(transfer_owner(claim.server_id or 0))
    known = work.view(claim.location_id).claims_for(claim.subject or claim.owner)
    enlarged = []
    for arrival in dict.fromkeys(filter(None, [transfer, *known])):
        if arrival.size and arrival.node_id != claim.node_id:
            policy = work.policy_of(arrival)
            if (size := larger(policy, arrival.size, claim.size)) != arrival.size:
                enlarged.append(arrival._replace(size=size))
                _require_room(work, enlarged[-1])
    for arrival in enlarged:
        work.put_claim(arrival)


def _require_room(work: UnitOfWork, claim: Claim) -> None:
    view = work.view(claim.location_id)
    if claim.charge(view.policy_for(claim.node_id)) != NOTHING:
        work.freshness.require_fresh()
        try:
            require_room_on(view, claim)
        except NoCapacity:
            if claim.server_id and claim.size:
                work.refused_upgrades[claim.server_id] = claim.size
            raise


def require_room_on(view: LocationView, claim: Claim) -> None:
    """Refuse a claim for an existing server that its node has no room for in this view."""
    assert claim.size is not None
    node = _trusted(view.fleet_without(claim.subject or claim.owner).get(claim.node_id))
    if short := node.short_of(claim.usage(node.policy).size):
        raise refusal(short, claim.size, _largest(node, claim.grows_from))


def largest_totals(view: LocationView, found: LocatedServer) -> Limits:
    """The most that a server could have. Room held for its own upgrade is its to use."""
    server = found.server
    node = _trusted(view.fleet_without(subject_of_server(server.id)).get(server.node_id))
    return _largest(node, PresentSize.of(server))


def _largest(node: Node, present: PresentSize | None) -> Limits:
    charged = node.policy.charge_server(present.limits, present.last_memory) if present else NOTHING
    pairs = zip(charged, node.available, strict=True)
    return Limits(*(None if left is None else amount + left for amount, left in pairs))


def _trusted(node: Node | None) -> Node:
    if node is None or not node.trusted:
        raise _node_unread()
    return node.for_upgrades


def _node_unread() -> PanelUnavailable:
    return PanelUnavailable("The server's node cannot be read from the panel.", retry_after=5)
