"""From the panel's JSON to records. Anything unexpected is an error, never an empty list."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import AliasPath, Field, ValidationError

from app.panel.errors import Denied, PanelError
from app.panel.records import (
    Contents,
    NodeReport,
    PanelAllocation,
    PanelNode,
    PanelServer,
    Quantity,
    Record,
)
from app.values import Id

R = TypeVar("R", bound=Record)
INCLUDES = ("servers", "allocations")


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
    if with_contents:
        _require_includes([attributes.get("relationships") for _, attributes in identified])
    return [_node_report(node_id, attributes, with_contents) for node_id, attributes in identified]


def _node_report(node_id: int, attributes: dict[str, Any], with_contents: bool) -> NodeReport:
    node = None
    try:
        node = _validate(PanelNode, attributes, "node")
        contents = _contents(attributes.get("relationships")) if with_contents else None
    except Garbled as garbled:
        return NodeReport(node_id, node, problem=f"garbled reply: {garbled.what}")
    return NodeReport(node_id, node, contents)


def _require_includes(relationships: list[Any]) -> None:
    """A forbidden include comes as a 200, and must not be mistaken for an empty node."""
    present = [related for related in relationships if isinstance(related, dict)]
    forbidden = [
        name
        for name in INCLUDES
        if any(_object_name(related.get(name)) == "null_resource" for related in present)
    ]
    if forbidden:
        raise Denied.lacking(*forbidden)
    for name in INCLUDES:
        if relationships and not any(name in related for related in present):
            raise Garbled(f"the nodes came without their {name}")


def _contents(related: Any) -> Contents:
    related = related if isinstance(related, dict) else {}
    servers = _items(related.get("servers"), "servers")
    allocations = _items(related.get("allocations"), "allocations")
    return Contents(
        tuple(record(PanelServer, item, "server") for item in servers),
        tuple(record(PanelAllocation, item, "allocation") for item in allocations),
    )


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
