"""What Roost keeps of the panel's objects.

Parsing is the filter that keeps secrets out: a field that is not named here goes no further.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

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
from app.values import Id, Whole, scrubbed, text_or_number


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
Overallocate = Annotated[int, Field(ge=-1, le=2**32), Whole]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class PanelLocation(Record):
    id: Id
    short: Words
    long: Words | None = None


class PanelAllocation(Record):
    id: Id
    ip: Words
    port: Annotated[int, Field(ge=1, le=65535), Whole]
    assigned: bool


class PanelServer(Record):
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

    @property
    def size(self) -> Size:
        return Size(self.memory, self.cpu, self.disk)


class Sums(Record):
    memory: Quantity
    cpu: Quantity | None = None  # Pterodactyl does not add it up
    disk: Quantity

    def match(self, size: Size) -> bool:
        return (self.memory, self.disk) == (size.memory, size.disk) and self.cpu in (None, size.cpu)

    @property
    def size(self) -> Size:
        return Size(self.memory, self.cpu or 0, self.disk)


class PanelNode(Record):
    id: Id
    uuid: Words | None = None
    name: Words
    fqdn: Words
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
    def size(self) -> Limits:
        cpu = self.cpu or None
        if self.kind is PanelKind.PELICAN:  # where 0 means unlimited
            return Limits(self.memory or None, cpu, self.disk or None)
        return Limits(self.memory, cpu, self.disk)


@dataclass(frozen=True, slots=True)
class Contents:
    servers: tuple[PanelServer, ...] = ()
    allocations: tuple[PanelAllocation, ...] = ()

    @property
    def wrongly_free(self) -> list[PanelAllocation]:
        """A reply is no snapshot: it can list a new server and still show its ports as free."""
        primaries = {server.allocation for server in self.servers}
        return [port for port in self.allocations if port.id in primaries and not port.assigned]


@dataclass(frozen=True, slots=True)
class NodeReport:
    """What one reply said of one node. A part that was garbled, or not asked for, is None."""

    id: int
    node: PanelNode | None = None
    contents: Contents | None = None
    problem: str | None = None

    @property
    def is_torn(self) -> bool:
        """Whether the node changed while the panel was writing the reply."""
        if not self.node or not self.contents:
            return False
        sizes = {server.id: server.size for server in self.contents.servers}
        return not self.node.sums.match(total(sizes.values())) or bool(self.contents.wrongly_free)


@dataclass(frozen=True, slots=True)
class Census:
    """The cheapest view of the servers there is: how many, and the newest."""

    total: int
    newest: PanelServer | None
