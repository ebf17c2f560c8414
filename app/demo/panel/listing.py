"""Filtering, sorting and paging."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

from app.demo.panel import errors
from app.demo.panel.messages import Document, Query, Request
from app.demo.panel.rendering import Record, Renderer

DEFAULT_PAGE_SIZE = 50

RecordT = TypeVar("RecordT", bound=Record)
Filter = Callable[[Any, str], bool]


def contains(field: str) -> Filter:
    return lambda record, wanted: wanted.lower() in (getattr(record, field) or "").lower()


def equals(field: str) -> Filter:
    return lambda record, wanted: str(getattr(record, field)) == wanted


@dataclass(frozen=True, slots=True)
class Listing:
    """What one list can be filtered and sorted by. With no `sorts`, a sort is ignored."""

    filters: Mapping[str, Filter]
    sorts: Sequence[str] = ()

    def select(self, records: Iterable[RecordT], query: Query) -> list[RecordT]:
        return self._sorted(self._filtered(records, query), query)

    def _filtered(self, records: Iterable[RecordT], query: Query) -> Iterable[RecordT]:
        asked = query.array("filter")
        if unknown := [name for name in asked if name not in self.filters]:
            raise errors.unknown_filters(unknown, self.filters)
        for name, text in asked.items():
            if choices := [choice for choice in text.split(",") if choice]:
                matches = self.filters[name]
                records = [each for each in records if any(matches(each, c) for c in choices)]
        return records

    def _sorted(self, records: Iterable[RecordT], query: Query) -> list[RecordT]:
        sorts = query.words("sort") if self.sorts else []
        if unknown := [sort for sort in sorts if sort.removeprefix("-") not in self.sorts]:
            raise errors.unknown_sorts(unknown, self.sorts)
        ordered = list(records) if sorts else in_no_useful_order(records)
        for sort in reversed(sorts):
            ordered.sort(key=_nulls_first(sort.removeprefix("-")), reverse=sort.startswith("-"))
        return ordered


def _nulls_first(field: str) -> Callable[[Any], Any]:
    value_of = attrgetter(field)
    return (lambda record: value_of(record) or "") if field == "uuid" else value_of


def in_no_useful_order(records: Iterable[RecordT]) -> list[RecordT]:
    """The panel promises no order. This one is steady, but exposes a client that assumes ids."""
    return sorted(records, key=lambda record: record.id * 0x9E3779B1 % 2**32)


def paginate(records: Sequence[Record], request: Request, renderer: Renderer) -> Document:
    size = _positive(request.query.text("per_page")) or DEFAULT_PAGE_SIZE
    page = _positive(request.query.text("page")) or 1
    last_page = max(1, math.ceil(len(records) / size))
    shown = records[(page - 1) * size : page * size]

    # The links forget every other parameter, so following one changes the question.
    links = {}
    if page > 1:
        links["previous"] = f"{request.origin}{request.path}?page={page - 1}"
    if page < last_page:
        links["next"] = f"{request.origin}{request.path}?page={page + 1}"

    pagination = {
        "total": len(records),
        "count": len(shown),
        "per_page": size,
        "current_page": page,
        "total_pages": last_page,
        "links": links,
    }
    return renderer.collection(shown) | {"meta": {"pagination": pagination}}


def _positive(text: str) -> int | None:
    return (int(text) or None) if text.isdecimal() else None
