"""What Roost keeps of the panel's objects.

Parsing is the filter that keeps secrets out: a field that is not named here goes no further.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from app.placement.sizes import Limits, Size, total
from app.values import Id, Whole, not_blank, scrubbed, text_or_number


class PanelKind(StrEnum):
    PTERODACTYL = "pterodactyl"
    PELICAN = "pelican"


def _tidy(value: object) -> str:
    return (scrubbed(value) if isinstance(value, str) else text_or_number(value))[:255]


def _tags(value: object) -> object:
    """PHP encodes a list with a gap in its indexes as an object."""
    return list(value.values()) if isinstance(value, dict) else value or []


Words = Annotated[str, BeforeValidator(_tidy)]
Quantity = Annotated[int, Field(ge=0, le=2**48), Whole]
Sum = Annotated[int, Field(ge=-(2**48), le=2**48), Whole]  # It may include a negative limit.
Port = Annotated[int, Field(ge=1, le=65535), Whole]
Overallocate = Annotated[int, Field(ge=-1, le=2**32), Whole]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Salvageable(Record):
    """A record that is of use even if some of its fields cannot be read."""

    # What stands in for each such field. The mirror keeps its last good value, if it has one.
    STAND_INS: ClassVar[dict[str, object]] = {}

    unreadable: tuple[str, ...] = ()


class PanelLocation(Salvageable):
    STAND_INS = {"short": "", "long": None}

    id: Id
    short: Words
    long: Words | None = None


class PanelAllocation(Salvageable):
    STAND_INS = {"port": 1, "assigned": True}

    id: Id
    ip: Annotated[Words, AfterValidator(not_blank)]
    port: Port
    assigned: bool


class PanelServer(Salvageable):
    STAND_INS = {
        **dict.fromkeys(("uuid", "allocation", "external_id", "egg", "status")),
        **dict.fromkeys(("memory", "cpu", "disk", "overhead_memory"), 0),
    }

    id: Id
    uuid: Words | None = None
    node: Id
    allocation: Id | None = None
    external_id: Words | None
    egg: Id | None = None
    status: Words | None = None
    memory: Quantity = Field(validation_alias=AliasPath("limits", "memory"))
    cpu: Quantity = Field(validation_alias=AliasPath("limits", "cpu"))
    disk: Quantity = Field(validation_alias=AliasPath("limits", "disk"))
    # Pyrodactyl gives a server this much on top of its memory, and leaves it out of a node's sums.
    overhead_memory: Annotated[Quantity, BeforeValidator(lambda value: value or 0)] = Field(
        0, validation_alias=AliasPath("limits", "overhead_memory")
    )

    @property
    def size(self) -> Size:
        return Size(self.memory, self.cpu, self.disk)


class Sums(Record):
    memory: Sum
    cpu: Sum | None = None  # Pterodactyl does not add it up
    disk: Sum

    def gap_to(self, servers: Size) -> Size:
        """How far these exceed what the servers add up to. Negative where they fall short."""
        cpu = 0 if self.cpu is None else self.cpu - servers.cpu
        return Size(self.memory - servers.memory, cpu, self.disk - servers.disk)

    @property
    def size(self) -> Size:
        return Size(self.memory, self.cpu or 0, self.disk)


class PanelNode(Salvageable):
    STAND_INS = {
        "uuid": None,
        "name": "",
        "fqdn": "",
        **dict.fromkeys(("scheme", "daemon_listen", "daemon_connect", "daemon_sftp")),
        **dict.fromkeys(("memory_overallocate", "cpu_overallocate", "disk_overallocate"), 0),
    }

    id: Id
    uuid: Words | None = None
    name: Words
    fqdn: Words
    scheme: Literal["http", "https"] | None = None
    daemon_listen: Port | None = None
    daemon_connect: Port | None = None  # Pelican's alone: where a proxy for Wings listens
    daemon_sftp: Port | None = None
    public: bool
    maintenance_mode: bool
    location_id: Id | None = None  # Pelican has tags instead
    tags: Annotated[
        tuple[Words, ...],
        BeforeValidator(_tags),
        AfterValidator(lambda tags: tuple(filter(str.strip, tags))),
    ] = ()
    memory: Quantity
    disk: Quantity
    cpu: Quantity | None = None
    memory_overallocate: Overallocate
    disk_overallocate: Overallocate
    cpu_overallocate: Overallocate | None = None
    sums: Sums = Field(validation_alias="allocated_resources")

    @model_validator(mode="before")
    @classmethod
    def _is_of_one_panel(cls, attributes: Any) -> Any:
        """A node that lost its location or its CPU must not pass for one with unlimited CPU."""
        if not attributes.get("location_id") and attributes.get("cpu") is None:
            raise ValueError("cpu is missing" if "tags" in attributes else "location_id is missing")
        return attributes

    @property
    def kind(self) -> PanelKind:
        return PanelKind.PELICAN if self.location_id is None else PanelKind.PTERODACTYL

    @property
    def wings_url(self) -> str | None:
        """Where the panel calls the node's Wings."""
        port, host = self.daemon_connect or self.daemon_listen, self.fqdn.strip(" []")
        if not (self.scheme and port and re.fullmatch(r"[\w.:-]+", host)):
            return None
        return f"{self.scheme}://{f'[{host}]' if ':' in host else host}:{port}"

    @property
    def wings_ports(self) -> list[int]:
        ports = self.daemon_listen, self.daemon_connect, self.daemon_sftp
        return sorted({port for port in ports if port})

    @property
    def size(self) -> Limits:
        cpu = self.cpu or None
        if self.kind is PanelKind.PELICAN:  # where 0 means unlimited
            return Limits(self.memory or None, cpu, self.disk or None)
        return Limits(self.memory, cpu, self.disk)


class PortOwner(NamedTuple):
    allocation_id: int
    server: PanelServer
    is_staying: bool  # by the panel's own word, which only Pterodactyl 2 gives


class FoundServer(NamedTuple):
    """A server that was read apart from its node."""

    server: PanelServer
    allocation_ids: list[int] | None  # None if the reply did not have them


class Transfer(NamedTuple):
    """A server that has been given ports on a node which does not list it."""

    server: PanelServer
    allocation_ids: list[int]


@dataclass(frozen=True, slots=True)
class Contents:
    servers: tuple[PanelServer, ...] = ()
    allocations: tuple[PanelAllocation, ...] = ()
    warnings: tuple[str, ...] = ()  # about the rows that were odd
    owners: Mapping[int, int] = field(default_factory=dict)  # each allocation's server, by id
    transfers: tuple[Transfer, ...] | None = ()  # to this node; None if the look-up failed

    @property
    def unexplained(self) -> list[PanelAllocation]:
        """The ports that are assigned, but to none of the node's servers."""
        assigned = (port for port in self.allocations if port.assigned and not port.unreadable)
        return [port for port in assigned if port.id not in self.owners]

    @property
    def wrongly_free(self) -> list[PanelAllocation]:
        """A reply is no snapshot: it can list a new server and still show its ports as free."""
        primaries = {server.allocation for server in self.servers}
        return [port for port in self.allocations if port.id in primaries and not port.assigned]


class Discrepancy(NamedTuple):
    """How a reply about a node contradicts itself."""

    gap: Size  # between its sums and its servers
    wrongly_free_ids: frozenset[int]


@dataclass(frozen=True, slots=True)
class NodeReport:
    """What one reply said of one node. A part that was garbled, or not asked for, is None."""

    id: int
    node: PanelNode | None = None
    contents: Contents | None = None
    problem: str | None = None
    repeated: bool = False  # The reply before it had the same discrepancy.

    @property
    def discrepancy(self) -> Discrepancy | None:
        if not self.node or not self.contents:
            return None
        sizes = {each.id: each.size for each in self.contents.servers if each.node == self.id}
        gap = self.node.sums.gap_to(total(sizes.values()))
        ports = frozenset(port.id for port in self.contents.wrongly_free)
        return Discrepancy(gap, ports) if any(gap) or ports else None

    @property
    def is_torn(self) -> bool:
        """Whether the node may have changed while the panel was writing the reply."""
        return not self.repeated and self.discrepancy is not None


@dataclass(frozen=True, slots=True)
class Census:
    """The cheapest view of the servers there is: how many, and the newest."""

    total: int
    newest: PanelServer | None
