"""The placement policy: its keys, their defaults, and how they are layered."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, field_validator

from app.placement.sizes import RESOURCES, Size
from app.values import MAX_AMOUNT, Amount, Document, Id, Name, Table, Whole, whole_number

FALLBACK_LOCATION = "default"


def _amount_or_auto(value: object) -> object:
    try:
        if value == "auto":
            return value
        if 0 <= (amount := whole_number(value)) <= MAX_AMOUNT:
            return amount
    except ValueError:
        pass
    raise ValueError(f'must be "auto" or a whole number from 0 to {MAX_AMOUNT}')


Kept = Annotated[
    int | Literal["auto"],
    PlainValidator(_amount_or_auto, json_schema_input_type=int | Literal["auto"]),
]
Overallocate = Annotated[int, Field(ge=-1, le=100_000), Whole]


class Reserve(Document):
    """What the host keeps for itself on a node."""

    memory: Kept = 0
    cpu: Kept = 0
    disk: Kept = 0


class Charge(Document):
    """What a limit of 0, which the panel reads as unlimited, is counted as."""

    memory: Amount = 0
    cpu: Amount = 0
    disk: Amount = 0


class NodePolicy(Document):
    """The keys that may be set for every node, for a location's nodes, or for one node."""

    cpu_threads: Annotated[int, Field(ge=1, le=100_000), Whole] | None = None
    memory_overallocate: Overallocate | None = None
    cpu_overallocate: Overallocate | None = None
    disk_overallocate: Overallocate | None = None
    reserve: Reserve = Reserve()
    infrastructure: bool = False
    unlimited_server: Charge = Charge()
    drain: bool = False
    sell_private: bool = False

    @field_validator("reserve", mode="before", json_schema_input_type=Reserve | Literal["auto"])
    @classmethod
    def _spell_out_auto(cls, value: object) -> object:
        if isinstance(value, str) and value != "auto":
            raise ValueError('must be "auto" or a table of memory, cpu and disk')
        return dict.fromkeys(RESOURCES, "auto") if value == "auto" else value

    def charge(self, size: Size) -> Size:
        """What a server of this size counts for."""
        unlimited = self.unlimited_server
        return Size(
            size.memory or unlimited.memory, size.cpu or unlimited.cpu, size.disk or unlimited.disk
        )


class Policy(Document):
    location_tags: tuple[Name, ...] = ()
    max_pending_per_customer: Amount | None = 20
    max_pending_percent: Annotated[float, Field(ge=0, le=100, strict=True)] = 100
    defaults: NodePolicy = NodePolicy()
    locations: Annotated[dict[Name, NodePolicy], Table] = Field(default_factory=dict)
    nodes: Annotated[dict[Id, NodePolicy], Table] = Field(default_factory=dict)

    def for_node(self, node_id: int, location_id: str, location_name: str) -> NodePolicy:
        """The defaults, overlaid by the location's keys and then by the node's."""
        layers = [self._for_location(location_id, location_name), self.nodes.get(node_id)]
        if not any(layers):
            return self.defaults
        keys: dict[str, Any] = {}
        for layer in filter(None, [self.defaults, *layers]):
            keys = _overlay(keys, layer.model_dump(exclude_unset=True))
        return NodePolicy.model_validate(keys)

    def location_of(self, tags: Sequence[str]) -> str:
        """Pelican has no locations, so one of a node's tags stands in."""
        if self.location_tags:
            listed = {tag.casefold(): tag for tag in self.location_tags}
            tags = [listed[tag.casefold()] for tag in tags if tag.casefold() in listed]
        return tags[0] if tags else FALLBACK_LOCATION

    def _for_location(self, location_id: str, name: str) -> NodePolicy | None:
        by_name = (
            keys for ref, keys in self.locations.items() if ref.casefold() == name.casefold()
        )
        return self.locations.get(location_id) or next(by_name, None)


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; anything else replaces."""
    merged = dict(base)
    for key, value in top.items():
        merged[key] = _overlay(base.get(key, {}), value) if isinstance(value, dict) else value
    return merged
