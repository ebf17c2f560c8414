"""The placement policy: its keys, their defaults, and how they are layered."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from app.documents import Document, reasons_by_field
from app.errors import FieldConflict
from app.placement.port_options import IpRange, Ports, Range
from app.placement.sizes import RESOURCES, Size
from app.values import (
    MAX_AMOUNT,
    Amount,
    Id,
    JsonObject,
    Labels,
    Name,
    Number,
    Table,
    Whole,
    whole_number,
)

FALLBACK_LOCATION = "default"
LONGEST_WINDOW = 86_400
MOST_FILTERS = 100
MOST_EXCLUSIONS = 1000

Layered = TypeVar("Layered", bound=Document)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


def _amount_or_auto(value: object) -> object:
    try:
        if _is_auto(value):
            return "auto"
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
Weight = Annotated[float, Field(ge=0, le=10**6), Number]
Percent = Annotated[float, Field(ge=0, le=100), Number]
LoadPercent = Annotated[float, Field(ge=0, le=1000), Number]  # a load average can pass 100


class Reserve(Document):
    """What the host keeps for itself on a node."""

    memory: Kept = 0
    cpu: Kept = 0
    disk: Kept = 0


# Given by a factory, since a stated default trips client generators.
_NO_RESERVE = Reserve()


class Headroom(Document):
    """Room on a node that upgrades may use, and new servers may not."""

    memory: Amount = 0
    cpu: Amount = 0
    disk: Amount = 0


class Charge(Document):
    """What a limit of 0, which the panel reads as unlimited, is counted as."""

    memory: Amount = 2048
    cpu: Amount = 0
    disk: Amount = 0


class MaxLoad(Document):
    cpu: LoadPercent = 80
    memory: LoadPercent = 90
    disk: LoadPercent = 80
    network: LoadPercent = 90


class NodePolicy(Document):
    """The keys that may be set for every node, for a location's nodes, or for one node."""

    cpu_threads: Annotated[int, Field(ge=1, le=100_000), Whole] | None = None
    memory_overallocate: Overallocate | None = None
    cpu_overallocate: Overallocate | None = None
    disk_overallocate: Overallocate | None = None
    reserve: Reserve = Field(default_factory=lambda: _NO_RESERVE)
    keep_for_upgrades: Headroom = Headroom()
    infrastructure: bool = False
    unlimited_server: Charge = Charge()
    max_servers: Amount | None = None
    drain: bool = False
    sell_private: bool = False
    labels: Labels = ()
    only_for: Labels = ()
    exclude_ips: tuple[IpRange, ...] = Field((), max_length=MOST_EXCLUSIONS)
    exclude_ports: tuple[Range, ...] = Field((), max_length=MOST_EXCLUSIONS)
    priority: Annotated[int, Field(ge=-MAX_AMOUNT, le=MAX_AMOUNT), Whole] = 0
    weight: Annotated[float, Field(ge=-100, le=100), Number] = 0
    cost: Annotated[float, Field(ge=0, le=10**12), Number] | None = None
    max_load: MaxLoad = MaxLoad()

    @field_validator("reserve", mode="before", json_schema_input_type=Reserve | Literal["auto"])
    @classmethod
    def _spell_out_auto(cls, value: object) -> object:
        if isinstance(value, str | int | float) and not _is_auto(value):
            raise ValueError('must be "auto" or a table of memory, cpu and disk')
        return dict.fromkeys(RESOURCES, "auto") if _is_auto(value) else value

    def charge(self, size: Size) -> Size:
        """What a server of this size counts for."""
        unlimited = self.unlimited_server
        return Size(
            size.memory or unlimited.memory, size.cpu or unlimited.cpu, size.disk or unlimited.disk
        )

    def charge_server(self, size: Size, last_memory: int) -> Size:
        """A server whose memory limit was lifted counts for at least its `last_memory`."""
        charge = self.charge(size)
        return charge._replace(memory=max(charge.memory, last_memory))


class ResourceWeights(Document):
    memory: Weight = 0.50
    cpu: Weight = 0.15
    disk: Weight = 0.35


class LoadWeights(Document):
    cpu: Weight = 1
    memory: Weight = 1
    disk: Weight = 1
    network: Weight = 1


class Circuit(Document):
    failures: Amount = 3  # 0 turns it off
    window_seconds: Annotated[int, Field(ge=1, le=LONGEST_WINDOW), Whole] = 300


class PlacementPolicy(Document):
    """How one node is chosen among those that fit."""

    resource_weights: ResourceWeights = ResourceWeights()
    scorers: Annotated[dict[Name, Weight], Table] = Field(default_factory=lambda: {"headroom": 1.0})
    filters: tuple[Name, ...] = Field((), max_length=MOST_FILTERS)
    pick: Literal["best", "uniform", "weighted"] = "best"
    top: Annotated[int, Field(ge=1, le=MAX_AMOUNT), Whole] = 1
    circuit: Circuit = Circuit()
    load_weights: LoadWeights = LoadWeights()

    @field_validator("resource_weights", "scorers", "load_weights")
    @classmethod
    def _not_all_zero(cls, weights: Any) -> Any:
        if not any(dict(weights).values()):
            raise ValueError("must give something a weight above 0")
        return weights


_USUAL_PLACEMENT = PlacementPolicy()


class LocationPolicy(NodePolicy):
    # One for all tables. A plain default would be copied whole for each, since it has a dict.
    placement: PlacementPolicy = Field(default_factory=lambda: _USUAL_PLACEMENT)


class EggPolicy(Document):
    labels: Labels = ()
    prefer_labels: Labels = ()
    ports: Ports = Ports()

    @model_validator(mode="after")
    def _ports_can_be_met(self) -> Self:
        self.ports.to_request()
        return self


class AlertPolicy(Document):
    warning_percent: Percent = 80
    critical_percent: Percent = 95
    stuck_after_seconds: Amount = 900


class _LocationKeys(NamedTuple):
    """The keys of `[locations]`, indexed, since each node of the fleet looks for its own."""

    by_id: dict[str, list[str]]
    by_name: dict[str, list[str]]  # in lower case
    place: dict[str, int]  # in the document

    @classmethod
    def of(cls, keys: Iterable[str], location_ids: Mapping[str, Collection[str]]) -> Self:
        """A key that is tied to no ids stands for the location that has it as its id or name."""
        index = cls({}, {}, {key: place for place, key in enumerate(keys)})
        for key in index.place:
            for location_id in location_ids.get(key, [key]):
                index.by_id.setdefault(location_id, []).append(key)
            if key not in location_ids:
                index.by_name.setdefault(key.casefold(), []).append(key)
        return index


class Policy(Document):
    location_tags: tuple[Name, ...] = ()
    max_pending_per_customer: Amount = 20
    max_pending_percent: Percent = 100
    defaults: NodePolicy = NodePolicy()
    locations: Annotated[dict[Name, LocationPolicy], Table] = Field(default_factory=dict)
    nodes: Annotated[dict[Id, NodePolicy], Table] = Field(default_factory=dict)
    placement: PlacementPolicy = PlacementPolicy()
    plugins: Annotated[dict[Name, JsonObject], Table] = Field(default_factory=dict)
    eggs: Annotated[dict[Id, EggPolicy], Table] = Field(default_factory=dict)
    alerts: AlertPolicy = AlertPolicy()

    _keys: _LocationKeys = PrivateAttr()
    _tags: dict[str, str] = PrivateAttr()  # `location_tags`, by their lower case

    @field_validator("nodes", "eggs", mode="wrap")
    @classmethod
    def _each_id_once(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        """Of `7` and `07`, one would silently be lost."""
        by_id = validate(given)
        if len(by_id) < len(given):
            raise ValueError("has one id twice, spelt in two ways")
        return by_id

    @model_validator(mode="after")
    def _layers_add_up(self) -> Self:
        for location, table in self.locations.items():
            try:
                _layered_placement(self.placement, [table.placement])
            except ValidationError as error:
                key, reason = next(iter(reasons_by_field(error.errors()).items()))
                raise FieldConflict(f"locations.{location}.placement.{key}", reason) from None
        self._keys = _LocationKeys.of(self.locations, {})
        self._tags = {tag.casefold(): tag for tag in self.location_tags}
        return self

    def bound_to(
        self, location_ids: Mapping[str, Collection[str]], replaced_nodes: Collection[int]
    ) -> Self:
        """This policy with its tables tied to the locations and nodes they were written for.

        Of the table of a node that another has replaced, only a drain is left: that one is plain
        to see and to undo, while a closed machine that opens by itself would take orders.
        """
        nodes = dict(self.nodes)
        for node_id in nodes.keys() & replaced_nodes:
            kept = nodes[node_id].model_dump(include={"drain"}, exclude_unset=True)
            nodes[node_id] = NodePolicy(**kept)
        bound = self.model_copy(update={"nodes": nodes})
        bound._keys = _LocationKeys.of(self.locations, location_ids)
        return bound

    def for_node(self, node_id: int, location_id: str, location_name: str) -> NodePolicy:
        """The defaults, overlaid by the location's keys and then by the node's."""
        tables = [self.locations[key] for key in self.keys_for(location_id, location_name)]
        return _layered(self.defaults, filter(None, [*tables, self.nodes.get(node_id)]))

    def placement_for(self, location_id: str, location_name: str) -> PlacementPolicy:
        keys = self.keys_for(location_id, location_name)
        tables = [self.locations[key].placement for key in keys]
        try:
            return _layered_placement(self.placement, tables)
        except ValidationError:  # Two tables that are valid alone have left no weight above 0.
            return _layered(self.placement, tables[-1:])

    def keys_for(self, location_id: str, name: str) -> list[str]:
        """The keys of a location's tables. Its id comes last, and so has the last word."""
        folded, index = name.casefold(), self._keys
        keys = {*index.by_id.get(location_id, ()), *index.by_name.get(folded, ())}
        return sorted(
            keys, key=lambda key: (key == location_id, key.casefold() == folded, -index.place[key])
        )

    def location_of(self, tags: Sequence[str]) -> str:
        """Pelican has no locations, so one of a node's tags stands in."""
        if self.location_tags:
            listed = self._tags
            tags = [listed[tag.casefold()] for tag in tags if tag.casefold() in listed]
        return tags[0] if tags else FALLBACK_LOCATION


def _layered(base: Layered, layers: Iterable[Document]) -> Layered:
    """Tables merge key by key. Anything else replaces, and so does the table of scorers.

    Values are shared and not read again, so that a long list in the defaults costs a node nothing.
    """
    for layer in layers:
        keys = {key: getattr(layer, key) for key in layer.model_fields_set - {"placement"}}
        for key, value in keys.items():
            if isinstance(value, Document):
                keys[key] = _layered(getattr(base, key), [value])
        if keys:
            base = base.model_copy(update=keys)
    return base


def _layered_placement(base: PlacementPolicy, layers: Iterable[Document]) -> PlacementPolicy:
    """Raises `ValidationError` if weights that are valid alone leave none above 0 together."""
    merged = _layered(base, layers)
    if merged is not base:
        PlacementPolicy(resource_weights=merged.resource_weights, load_weights=merged.load_weights)
    return merged
