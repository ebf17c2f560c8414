"""A move plan: its goal, and the transfers that staff are to carry out for it."""

import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self

from pydantic import Field, model_validator

from app.documents import Document
from app.errors import FieldConflict
from app.placement.port_options import Ports
from app.placement.ports import Allocation
from app.placement.request import PlacementRequest, RequestedServer
from app.placement.sizes import Size
from app.values import Amount, Id, Labels, Name, PositiveAmount

DEFAULT_TTL = timedelta(days=7)
ID_PREFIX = "mp_"


class RoomToMake(Document):
    """An order that is to fit."""

    location: Name = Field(description="A location's id or short name.")
    memory: PositiveAmount = Field(description="MiB.")
    disk: Amount = Field(description="MiB; 0 is unlimited.")
    cpu: Amount = Field(0, description="Percent of one thread; 0 is unlimited.")
    ports: Ports = Ports()
    labels: Labels = ()
    egg: Id | None = None
    external_id: Name | None = Field(None, description="Brings in the rules that name it.")

    def to_requested(self) -> RequestedServer:
        size = Size(self.memory, self.cpu, self.disk)
        return RequestedServer(size, self.ports, self.labels, egg=self.egg)


class UpgradeToFit(Document):
    """A server's new totals. One that is left out stays as it is."""

    server_id: Id
    memory: Amount | None = None
    disk: Amount | None = None
    cpu: Amount | None = None

    def totals(self, present: Size) -> Size:
        return present._replace(**self.model_dump(exclude={"server_id"}, exclude_none=True))


class Goal(Document):
    """Exactly one of the three."""

    empty_node: Id | None = Field(None, description="No server is left on this node.")
    make_room: RoomToMake | None = Field(None, description="Such an order fits.")
    upgrade: UpgradeToFit | None = Field(None, description="This server can have these totals.")

    @model_validator(mode="after")
    def _is_one_goal(self) -> Self:
        given = [name for name in Goal.model_fields if getattr(self, name) is not None]
        if len(given) != 1:
            field = given[-1] if given else "empty_node"
            raise FieldConflict(field, "give exactly one of empty_node, make_room and upgrade")
        return self


class PlanStatus(StrEnum):
    OPEN = "open"
    DONE = "done"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class MoveStatus(StrEnum):
    WAITING = "waiting"
    READY = "ready"  # never stored: `progress.py` tells it from `WAITING` when a plan is read
    MOVING = "moving"
    DONE = "done"
    DROPPED = "dropped"


@dataclass(frozen=True, slots=True)
class Move:
    server_id: int
    server_uuid: str | None
    external_id: str | None
    size: Size
    from_node_id: int
    to_node_id: int
    allocations: tuple[Allocation, ...]  # on the target; once it is done, those that it got
    from_allocations: tuple[Allocation, ...]
    status: MoveStatus = MoveStatus.WAITING
    failures: int = 0  # transfers that began, and left the server where it was
    went_to: int | None = None  # the node of a dropped move's server, unless that was deleted

    @property
    def is_pending(self) -> bool:
        return self.status not in (MoveStatus.DONE, MoveStatus.DROPPED)


def _new_id() -> str:
    return f"{ID_PREFIX}{secrets.token_hex(12)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class MovePlan:
    id: str = field(default_factory=_new_id)
    number: int | None = field(default=None, compare=False)  # given in order, as rows are stored
    status: PlanStatus = PlanStatus.OPEN
    location_id: str
    goal: Goal
    host_id: int  # the node that is emptied, or on which the room is made
    order: PlacementRequest | None = None  # for `make_room`, as the policy then completed it
    order_allocations: tuple[Allocation, ...] = ()
    moves: tuple[Move, ...]  # in order
    proven_fewest: bool
    actor: str
    reason: str | None = None  # why it was cancelled
    created_at: datetime
    expires_at: datetime
    ended_at: datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.status is PlanStatus.OPEN

    @property
    def pending(self) -> list[Move]:
        return [move for move in self.moves if move.is_pending]

    @property
    def server_ids(self) -> set[int]:
        """The servers that it still depends on."""
        growing = [self.goal.upgrade.server_id] if self.goal.upgrade else []
        return {*(move.server_id for move in self.pending), *growing}

    @property
    def owners(self) -> list[str]:
        """Of every claim that it can have. Its own id owns the one for its goal."""
        return [self.id, *map(self.owner_for, self.moves)]

    def owner_for(self, move: Move) -> str:
        return f"{self.id}:{move.server_id}"

    def ended(self, status: PlanStatus, at: datetime, reason: str | None = None) -> "MovePlan":
        return replace(self, status=status, ended_at=at, reason=reason)

    def as_of(self, now: datetime) -> "MovePlan":
        """A plan is expired from its deadline on, whether or not that has been recorded."""
        has_lapsed = self.is_open and self.expires_at <= now
        return self.ended(PlanStatus.EXPIRED, self.expires_at) if has_lapsed else self


def plan_id_in(owner: str) -> str | None:
    """The plan that a claim's owner belongs to, if any."""
    return owner.partition(":")[0] if owner.startswith(ID_PREFIX) else None
