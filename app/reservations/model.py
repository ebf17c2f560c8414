"""A reservation: one server to be, or one server to be made larger."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from app.keys.roles import GATEWAY
from app.placement.node import Node
from app.placement.policy import NodePolicy
from app.placement.port_options import Ports
from app.placement.ports import Allocation, PortRequest
from app.placement.request import PlacementRequest
from app.placement.rules import RuleKind
from app.placement.sizes import Size
from app.plans.prices import Price
from app.reservations.claims import Claim, PresentSize, subject_of_server
from app.values import external_key

DEFAULT_TTL = timedelta(minutes=15)
LONGEST_LIFE = timedelta(days=8)
ID_PREFIX = "res_"
UNPLACED = 0  # the node of a hold that has not been given one


class Kind(StrEnum):
    CREATE = "create"
    UPGRADE = "upgrade"


class Status(StrEnum):
    WAITING = "waiting"
    PENDING = "pending"
    CONFIRMED = "confirmed"
    FULFILLED = "fulfilled"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Risk(StrEnum):
    NODE_GONE = "node_gone"
    NODE_MOVED = "node_moved"
    NODE_IN_MAINTENANCE = "node_in_maintenance"
    NODE_DOWN = "node_down"
    NODE_DRAINED = "node_drained"
    NODE_OVERFULL = "node_overfull"
    PORTS_LOST = "ports_lost"


class Shortfall(StrEnum):
    """Why a paid order cannot go on by itself."""

    NO_CAPACITY = "no_capacity"
    PANEL_UNAVAILABLE = "panel_unavailable"
    EXTERNAL_ID_IN_USE = "external_id_in_use"
    CANCELLED = "cancelled"
    FULFILLED_UNDER_ANOTHER_ID = "fulfilled_under_another_id"
    SERVER_GONE = "server_gone"
    ANOTHER_UPGRADE = "another_upgrade"


_CURED_BY_ROOM = Shortfall.NO_CAPACITY, Shortfall.PANEL_UNAVAILABLE


@dataclass(frozen=True, slots=True)
class Fallback:
    """What a fulfilled hold goes back to if its server is deleted. Kept until that is installed."""

    node_id: int
    allocations: tuple[Allocation, ...]
    expires_at: datetime | None
    size: Size | None = None  # if a gateway order has since given the reservation another


@dataclass(frozen=True, slots=True)
class Colocation:
    """A rule on the items of one cart. It binds them for as long as they last."""

    kind: RuleKind
    strict: bool
    cart_id: str = field(default_factory=lambda: f"cart_{secrets.token_hex(12)}")


class Asked(NamedTuple):
    """What the buyer asked for, apart from what the policy added for the egg, which may change."""

    ports: Ports = Ports()
    labels: tuple[str, ...] = ()
    prefer_labels: tuple[str, ...] = ()


def _new_id() -> str:
    return ID_PREFIX + secrets.token_hex(12)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    id: str = field(default_factory=_new_id)
    number: int | None = field(default=None, compare=False)  # given in order, as rows are stored
    client: str
    kind: Kind = Kind.CREATE
    status: Status = Status.PENDING
    location_id: str  # where its node is now
    ordered_location_id: str  # where the buyer asked for it
    node_id: int
    # Set while the panel no longer has its node, whose id may now be another's. "" if unknown.
    gone_node_uuid: str | None = None
    failed_node_ids: frozenset[int] = frozenset()  # which could not create its server
    size: Size  # for an upgrade, the new totals
    ports: PortRequest
    allocations: tuple[Allocation, ...] = ()
    labels: frozenset[str] = frozenset()
    prefer_labels: frozenset[str] = frozenset()
    egg: int | None = None
    plan: str | None = None
    price: Price | None = None  # the plan's, when the hold was made
    asked: Asked | None = None  # None if that was not recorded
    colocation: Colocation | None = None
    external_id: str | None = None
    customer: str | None = None
    metadata_json: str = "{}"  # Parsed, it could take 25 times the memory.
    server_id: int | None = None
    server_gone: bool = False  # and so `server_id` may now be another server's
    mismatched_server_id: int | None = None  # has its external id, but is another order's
    grows_from: PresentSize | None = None  # for an upgrade
    kept_ip: str | None = None  # once fulfilled, the dedicated IP of its server
    fallback: Fallback | None = None
    at_risk: Risk | None = None
    shortfall: Shortfall | None = None  # while it is unresolved
    shortfall_at: datetime | None = None
    in_line_since: datetime | None = None  # while it is in line for room
    offer_seconds: int | None = None  # for one made to wait: how long it is then pending
    offered_at: datetime | None = None  # when that began
    expires_at: datetime | None
    paid_at: datetime | None = None  # its first `confirm`, even one that was refused
    confirmed_at: datetime | None = None
    created_at: datetime

    @property
    def is_live(self) -> bool:
        return self.status in (Status.PENDING, Status.CONFIRMED)

    @property
    def is_open(self) -> bool:
        """Whether it is live or waiting, and so keeps its external id from other holds."""
        return self.is_live or self.status is Status.WAITING

    @property
    def can_lapse(self) -> bool:
        return self.status in (Status.PENDING, Status.WAITING)

    @property
    def metadata(self) -> dict[str, Any]:
        parsed: dict[str, Any] = json.loads(self.metadata_json)
        return parsed

    @property
    def is_sold(self) -> bool:
        """Whether a shop has confirmed it, or it has had a server, whatever became of it.

        The gateway's own hold is confirmed from the start, before the panel has taken the order.
        """
        has_server = self.kind is Kind.CREATE and self.server_id is not None
        is_confirmed = self.confirmed_at is not None and self.client != GATEWAY
        return is_confirmed or has_server or self.status is Status.FULFILLED

    @property
    def occupies(self) -> bool:
        """Whether it keeps anything from other buyers."""
        return self.is_live or self.kept_ip is not None

    @property
    def node_is_gone(self) -> bool:
        return self.gone_node_uuid is not None

    @property
    def is_stranded(self) -> bool:
        """Whether it is a shop's paid hold that has lost its node, and with it its room."""
        is_paid = self.status is Status.CONFIRMED and self.client != GATEWAY
        return is_paid and self.kind is Kind.CREATE and self.node_is_gone

    @property
    def can_wait(self) -> bool:
        """Whether it is stranded, and has not been found to lack room elsewhere."""
        return self.is_stranded and self.shortfall not in _CURED_BY_ROOM

    @property
    def present_server_id(self) -> int | None:
        """The id of its server, for as long as the panel has that server."""
        return None if self.server_gone else self.server_id

    @property
    def awaits_server(self) -> bool:
        """Whether a new server with its external id would be news for it."""
        return self.kind is Kind.CREATE and (self.is_open or self.shortfall is not None)

    @property
    def external_key(self) -> str | None:
        return external_key(self.external_id) if self.external_id else None

    @property
    def member(self) -> str:
        """What rules know it by. No external id can contain a NUL."""
        return self.external_key or f"\0{self.id}"

    @property
    def request(self) -> PlacementRequest:
        return PlacementRequest(self.size, self.ports, self.labels, self.prefer_labels, self.egg)

    @property
    def claim(self) -> Claim:
        """What it keeps from other buyers."""
        if self.is_live and not self.node_is_gone:
            return self.wanted_claim
        where = self.id, self.location_id, self.node_id
        return Claim(*where, dedicated_ip=self.kept_ip, expires_at=self.expires_at)

    def charge(self, policy: NodePolicy) -> Size:
        """The amounts that it needs on a node with this policy: for an upgrade, the increase."""
        return self.wanted_claim.charge(policy)

    @property
    def wanted_claim(self) -> Claim:
        """What it keeps on its node while it is live."""
        return Claim(
            self.id,
            self.location_id,
            self.node_id,
            self.size,
            self.allocations,
            self.ports.dedicated_ip_of(self.allocations),
            self.expires_at,
            self.grows_from,
            subject_of_server(self.server_id) if self.grows_from and self.server_id else None,
        )

    def on(
        self, location_id: str, node_id: int, allocations: tuple[Allocation, ...]
    ) -> "Reservation":
        """The same reservation, placed on this node and these ports."""
        return replace(
            self,
            location_id=location_id,
            node_id=node_id,
            gone_node_uuid=None,
            allocations=allocations,
        )

    def paid(self, now: datetime) -> "Reservation":
        """The same reservation, paid for. A live hold then has no deadline."""
        paid = replace(self, paid_at=self.paid_at or now)
        return paid.confirmed(now) if self.is_live else paid

    def confirmed(self, now: datetime) -> "Reservation":
        return replace(
            self, status=Status.CONFIRMED, expires_at=None, confirmed_at=self.confirmed_at or now
        )

    def cancelled(self) -> "Reservation":
        """The same reservation, ended for good. `shortfall_at` stays, as history."""
        ended = replace(self, status=Status.CANCELLED, expires_at=None, fallback=None)
        return replace(ended, shortfall=None, in_line_since=None)

    def falling_short(self, why: Shortfall, now: datetime) -> "Reservation":
        """The same reservation, as a shortfall. If room would cure that, it joins the line.

        One that is in line keeps its place, whatever else now stands in its way.
        """
        short = replace(self, shortfall=why, shortfall_at=self.shortfall_at or now)
        if self.status is Status.WAITING:  # As a paid order, it no longer gives up.
            short = replace(short, status=Status.EXPIRED, expires_at=now)
        return short.in_line(now) if why in _CURED_BY_ROOM or short.is_stranded else short

    def in_line(self, now: datetime) -> "Reservation":
        """The same reservation, in line for room. One that is there already keeps its place."""
        has_room = self.is_live and not self.node_is_gone
        # Its last node may be in another location now.
        location_id = self.location_id if has_room else self.ordered_location_id
        return replace(self, location_id=location_id, in_line_since=self.in_line_since or now)

    def without_shortfall(self) -> "Reservation":
        return replace(self, shortfall=None, shortfall_at=None, in_line_since=None)

    def is_waiting_for(self, size: Size) -> bool:
        """Whether the panel's `deployable` call, which carries no id or CPU, could be for this."""
        waiting = self.is_live and self.kind is Kind.CREATE and self.client != GATEWAY
        alike = (self.size.memory, self.size.disk) == (size.memory, size.disk)
        return waiting and alike and not self.node_is_gone

    def has_lapsed(self, now: datetime) -> bool:
        return self.can_lapse and self.expires_at is not None and self.expires_at <= now

    def as_of(self, now: datetime) -> "Reservation":
        """A hold is expired from its deadline on, whether or not that has been recorded."""
        if not self.has_lapsed(now):
            return self
        return replace(self, status=Status.EXPIRED, at_risk=None, in_line_since=None)


def oldest_first(holds: Iterable[Reservation]) -> list[Reservation]:
    """A view keeps its holds in no order, which must not show in events or decide a tie."""
    return sorted(holds, key=lambda hold: (hold.created_at, hold.id))


def risk_to(hold: Reservation, node: Node | None) -> Risk | None:
    """The gravest risk. `node` must already count the hold."""
    if not hold.is_live:
        return None
    if node is None or hold.node_is_gone:
        return Risk.NODE_GONE
    # An upgrade belongs on its server's node, wherever that is and whether or not it sells.
    if hold.kind is Kind.CREATE and hold.location_id != hold.ordered_location_id:
        return Risk.NODE_MOVED
    if node.health.is_down:
        return Risk.NODE_DOWN
    if hold.kind is Kind.CREATE and node.mirrored.maintenance_mode:
        return Risk.NODE_IN_MAINTENANCE
    usage = hold.claim.usage(node.policy)
    if node.overfull_in(usage.size):
        return Risk.NODE_OVERFULL
    short_of_ports = len(usage.allocations) < hold.ports.count
    if short_of_ports or not node.ports.intact(usage.allocations, usage.dedicated_ip):
        return Risk.PORTS_LOST
    if hold.kind is Kind.CREATE and node.policy.drain:  # the least grave: it can still be served
        return Risk.NODE_DRAINED
    return None


def endangers_holds(node: Node | None) -> bool:
    """Whether `risk_to` could find fault with a hold whose ports the panel still lists there."""
    if node is None or node.health.is_down or node.mirrored.maintenance_mode or node.policy.drain:
        return True
    return node.overfull_in(Size(1, 1, 1)) or node.ports.has_conflicts
