"""From the panel's JSON to records. Anything unexpected is an error, never an empty list.

One odd row in a sound list is no reason to stop a node. What can be read of it is kept, the rest
is replaced by whatever offers no room, and a warning names it.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import AliasPath, Field, ValidationError

from app.panel.errors import Denied, PanelError, Unsupported
from app.panel.records import (
    Contents,
    FoundServer,
    NodeReport,
    PanelAllocation,
    PanelLocation,
    PanelNode,
    PanelServer,
    PortOwner,
    Quantity,
    Record,
    Salvageable,
)
from app.values import Id, whole_number

R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Salvageable)
INCLUDES = ("servers", "allocations")
NO_PORT = 0
_FAMILIAR = {"location_id", "tags", "cpu"}  # A node of either panel has at least one.


class Garbled(PanelError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The panel's reply is garbled ({what}): "
            "check ROOST_PANEL_URL, and any proxy in front of the panel."
        )
        self.what = what


class _Identified(Record):
    id: Id


class _Pagination(Record):
    total: Quantity = Field(validation_alias=AliasPath("meta", "pagination", "total"))
    per_page: Quantity = Field(validation_alias=AliasPath("meta", "pagination", "per_page"))
    pages: Quantity = Field(validation_alias=AliasPath("meta", "pagination", "total_pages"))


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Any]
    total: int
    per_page: int
    pages: int


def page(document: Any) -> Page:
    items = _items(document, "list")
    pagination = _validate(_Pagination, document, "list")
    return Page(items, pagination.total, pagination.per_page, pagination.pages)


def record(model: type[R], item: Any, noun: str) -> R:
    return _validate(model, _attributes(item, noun), noun)


def server(item: Any) -> PanelServer:
    return _salvage(PanelServer, _attributes(item, "server"), "server")


def found_server(item: Any) -> FoundServer:
    return FoundServer(server(item), related_ids(item, "allocations", "allocation"))


def port_owners(items: list[Any]) -> list[PortOwner]:
    """Read allocations that include their server. Those with none are left out."""
    owners = []
    for item in items:
        owner = related(item, "server")
        if owner is None:
            raise Garbled("an allocation came without its server")
        if not is_null(owner):
            allocation_id = record(_Identified, item, "allocation").id
            is_staying = is_null(related(owner, "transfer"))
            owners.append(PortOwner(allocation_id, server(owner), is_staying))
    return owners


def related(item: Any, name: str) -> Any:
    """What an item includes under this name, or None."""
    with suppress(LookupError, TypeError):
        return item["attributes"]["relationships"][name]
    return None


def related_ids(item: Any, name: str, noun: str) -> list[int] | None:
    """The ids in a list that an item includes. None if that is forbidden, absent or garbled."""
    with suppress(Garbled):
        return [record(_Identified, each, noun).id for each in _items(related(item, name), name)]
    return None


def is_null(document: Any) -> bool:
    return _object_name(document) == "null_resource"


def ids(document: Any, noun: str) -> set[int]:
    return {record(_Identified, item, noun).id for item in _items(document, "list")}


def with_allocations(node: Any, items: list[Any]) -> Any:
    """Add allocations that were read in pages to a node's reply, as if it had included them."""
    if isinstance(included := _attributes(node, "node").get("relationships"), dict):
        included["allocations"] = {"object": "list", "data": items}
    return node


def count_distinct(items: list[Any], noun: str) -> int:
    """One with no id counts by itself."""
    found, nameless = set(), 0
    for item in items:
        try:
            found.add(record(_Identified, item, noun).id)
        except Garbled:
            nameless += 1
    return len(found) + nameless


def locations(items: list[Any]) -> list[PanelLocation]:
    """One without an id is left out. Its nodes still give it, and it goes by that."""
    found = []
    for item in items:
        with suppress(Garbled):
            found.append(_salvage(PanelLocation, _attributes(item, "location"), "location"))
    return found


def node_reports(items: list[Any], *, with_contents: bool) -> list[NodeReport]:
    """One report a node, so that a garbled one does not take the others with it."""
    identified = []
    for item in items:
        try:
            identified.append((record(_Identified, item, "node").id, item["attributes"]))
        except Garbled:
            continue  # It will be missed from the list, and so be asked for by its id.
    if items and not identified:
        raise Garbled("no node has an id")
    if identified and not any(_FAMILIAR & attributes.keys() for _, attributes in identified):
        raise Unsupported
    if with_contents:
        _require_includes([attributes.get("relationships") for _, attributes in identified])
    return [_node_report(node_id, attributes, with_contents) for node_id, attributes in identified]


def _node_report(node_id: int, attributes: dict[str, Any], with_contents: bool) -> NodeReport:
    node = None
    try:
        # Tags place a node only where there are no locations.
        harmless = {"tags": ()} if attributes.get("location_id") else {}
        node = _salvage(PanelNode, attributes, "node", **harmless)
        contents = _contents(node, attributes.get("relationships")) if with_contents else None
    except Garbled as garbled:
        return NodeReport(node_id, node, problem=f"garbled reply: {garbled.what}")
    return NodeReport(node_id, node, contents)


def _require_includes(relationships: list[Any]) -> None:
    """A forbidden include comes as a 200, and must not be mistaken for an empty node."""
    present = [included for included in relationships if isinstance(included, dict)]
    forbidden = [name for name in INCLUDES if any(is_null(each.get(name)) for each in present)]
    if forbidden:
        raise Denied.lacking(*forbidden)
    for name in INCLUDES:
        if relationships and not any(name in included for included in present):
            raise Garbled(f"the nodes came without their {name}")


def _contents(node: PanelNode, included: Any) -> Contents:
    included = included if isinstance(included, dict) else {}
    warnings = [f"Its {name} cannot be read." for name in node.unreadable]
    owners: dict[int, int] = {}
    servers = _servers(node.id, _items(included.get("servers"), "servers"), owners, warnings)
    allocations = _allocations(_items(included.get("allocations"), "allocations"), warnings)
    return Contents(tuple(servers), tuple(allocations), tuple(warnings), owners)


def _servers(
    node_id: int, items: list[Any], owners: dict[int, int], warnings: list[str]
) -> list[PanelServer]:
    """What these leave out of the node's sums is charged as a gap."""
    servers = []
    for item in items:
        try:
            found = _salvage(PanelServer, _attributes(item, "server"), "server", node=node_id)
        except Garbled as garbled:
            warnings.append(f"One of its servers cannot be read ({garbled.what}).")
            continue
        servers.append(found)
        ports = related_ids(item, "allocations", "allocation") or ()
        owners |= dict.fromkeys(filter(None, [found.allocation, *ports]), found.id)
        if found.unreadable:
            warnings.append(f"Server {found.id} has an odd {' and '.join(found.unreadable)}.")
    return servers


def _allocations(items: list[Any], warnings: list[str]) -> list[PanelAllocation]:
    """An odd one that may be assigned is kept, as it shows that a server uses its IP."""
    allocations: dict[int, PanelAllocation] = {}
    for item in items:
        try:
            found = _salvage(PanelAllocation, _attributes(item, "allocation"), "allocation")
        except Garbled as garbled:
            warnings.append(f"{_allocation_name(item)} is not sold ({garbled.what}).")
            continue
        if found.unreadable:
            odd = " and ".join(found.unreadable)
            warnings.append(f"{_allocation_name(item)} is not sold: it has an odd {odd} field.")
            if not found.assigned:
                continue
            if "port" in found.unreadable:
                found = found.model_copy(update={"port": NO_PORT})
        if found.id in allocations and allocations[found.id] != found:
            warnings.append(f"{_allocation_name(item)} is not sold: its id is listed twice.")
            found = found.model_copy(update={"assigned": True, "unreadable": ("id",)})
        allocations[found.id] = found
    return list(allocations.values())


def _allocation_name(item: Any) -> str:
    """By its id and port, as far as they are numbers: no other text of a reply is repeated."""
    name = "An allocation"
    with suppress(Garbled, ValueError):
        name = f"Allocation {record(_Identified, item, 'allocation').id}"
        name += f" with port {whole_number(item['attributes'].get('port'))}"
    return name


def _object_name(document: Any) -> object:
    return document.get("object") if isinstance(document, dict) else None


def _items(document: Any, noun: str) -> list[Any]:
    if _object_name(document) != "list" or not isinstance(document.get("data"), list):
        raise Garbled(f"{noun}: not a list")
    items: list[Any] = document["data"]
    return items


def _attributes(item: Any, noun: str) -> dict[str, Any]:
    if _object_name(item) != noun or not isinstance(item.get("attributes"), dict):
        raise Garbled(f"not a {noun}")
    attributes: dict[str, Any] = item["attributes"]
    return attributes


def _validate(model: type[R], attributes: dict[str, Any], noun: str) -> R:
    try:
        return model.model_validate(attributes)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, (noun, *first["loc"])))
        raise Garbled(f"{field}: {first['msg'].removeprefix('Value error, ')}") from None


def _salvage(model: type[S], attributes: dict[str, Any], noun: str, **more_stand_ins: object) -> S:
    """Validate with stand-ins for the fields that are at fault. Any other fault is an error."""
    try:
        return model.model_validate(attributes)
    except ValidationError as error:
        paths = [fault["loc"] for fault in error.errors() if fault["loc"]]
    stand_ins = model.STAND_INS | more_stand_ins
    limits = attributes.get("limits")
    limits = dict(limits) if isinstance(limits, dict) else {}
    patched, unreadable = attributes | {"limits": limits}, set()
    for path in paths:
        table, name = (limits, str(path[1])) if path[0] == "limits" else (patched, str(path[0]))
        if name in stand_ins:
            table[name] = stand_ins[name]
            unreadable.add(name)
    return _validate(model, patched | {"unreadable": sorted(unreadable)}, noun)
