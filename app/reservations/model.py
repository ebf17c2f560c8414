"""A reservation: one server to be, or one server to be made larger."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from app.placement.node import Claim
from app.placement.policy import NodePolicy
from app.placement.ports import Allocation, PortRequest
from app.placement.rules import RuleKind
from app.placement.sizes import NOTHING, Size
from app.placement.want import Want
from app.values import external_key

DEFAULT_TTL = timedelta(minutes=15)
LONGEST_LIFE = timedelta(days=8)
GATEWAY = "gateway"  # the client of the holds that the gateway makes
UNPLACED = 0  # the node of a hold that is still being decided


class Kind(StrEnum):
    CREATE = "create"
    UPGRADE = "upgrade"


class Status(StrEnum):
    PENDING = "pending"
    CONFIRMED = "confirmed"
    FULFILLED = "fulfilled"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Risk(StrEnum):
    NODE_GONE = "node_gone"
    NODE_MOVED = "node_moved"
    NODE_IN_MAINTENANCE = "node_in_maintenance"
    NODE_OVERFULL = "node_overfull"
    PORTS_LOST = "ports_lost"


@dataclass(frozen=True, slots=True)
class Fallback:
    """What a fulfilled hold was, in case its server vanishes while it is being installed."""

    node_id: int
    allocations: tuple[Allocation, ...]
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Colocation:
    """A rule on the items of one cart. It binds them for as long as they last."""

    kind: RuleKind
    strict: bool
    cart_id: str = field(default_factory=lambda: f"cart_{secrets.token_hex(12)}")


@dataclass(frozen=True, slots=True)
class Forwarding:
    """The gateway has sent the panel a call for this hold, and does not know what came of it."""

    settle_at: datetime  # when a look-up can tell
    in_flight: bool


def _new_id() -> str:
    return f"res_{secrets.token_hex(12)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    id: str = field(default_factory=_new_id)
    client: str
    kind: Kind = Kind.CREATE
    status: Status = Status.PENDING
    location_id: str  # where its node is now
    ordered_location_id: str  # where the buyer asked for it
    node_id: int
    size: Size  # for an upgrade, the new totals
    ports: PortRequest
    allocations: tuple[Allocation, ...] = ()
    labels: frozenset[str] = frozenset()
    prefer_labels: frozenset[str] = frozenset()
    egg: int | None = None
    colocation: Colocation | None = None
    external_id: str | None = None
    customer: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    server_id: int | None = None
    server_size: Size | None = None  # for an upgrade, the server's present limits
    kept_ip: str | None = None  # once fulfilled, the dedicated IP of its server
    fallback: Fallback | None = None
    forwarding: Forwarding | None = None
    at_risk: Risk | None = None
    shortfall_at: datetime | None = None
    expires_at: datetime | None
    confirmed_at: datetime | None = None
    created_at: datetime

    @property
    def is_live(self) -> bool:
        return self.status in (Status.PENDING, Status.CONFIRMED)

    @property
    def occupies(self) -> bool:
        """Whether it keeps anything from other buyers."""
        return self.is_live or self.kept_ip is not None

    @property
    def external_key(self) -> str | None:
        return external_key(self.external_id) if self.external_id else None

    @property
    def member(self) -> str:
        """What rules know it by. No external id can contain a NUL."""
        return self.external_key or f"\0{self.id}"

    @property
    def want(self) -> Want:
        return Want(self.size, self.ports, self.labels, self.prefer_labels, self.egg)

    def claim(self, policy: NodePolicy) -> Claim:
        """What it takes from a node that has this policy."""
        if not self.is_live:
            return Claim(NOTHING, dedicated_ip=self.kept_ip, servers=0)
        charge = policy.charge(self.size)
        if self.server_size is not None:
            return Claim(charge.beyond(policy.charge(self.server_size)), servers=0)
        return Claim(charge, self.allocations, self.ports.dedicated_ip_of(self.allocations))

    def is_in_flight(self, now: datetime) -> bool:
        return bool(
            self.forwarding and self.forwarding.in_flight and now < self.forwarding.settle_at
        )

    def is_waiting_for(self, size: Size) -> bool:
        """Whether the panel's `deployable` call, which carries no id or CPU, could be for this."""
        waiting = self.is_live and self.kind is Kind.CREATE and not self.forwarding
        return waiting and (self.size.memory, self.size.disk) == (size.memory, size.disk)

    def has_lapsed(self, now: datetime) -> bool:
        return (
            self.status is Status.PENDING and self.expires_at is not None and self.expires_at <= now
        )

    def as_of(self, now: datetime) -> "Reservation":
        """A hold is expired from its deadline on, whether or not that has been recorded."""
        return replace(self, status=Status.EXPIRED, at_risk=None) if self.has_lapsed(now) else self


def oldest_first(holds: Iterable[Reservation]) -> list[Reservation]:
    """A view keeps its holds in no order, which must not show in events or decide a tie."""
    return sorted(holds, key=lambda hold: (hold.created_at, hold.id))
