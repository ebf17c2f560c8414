"""Reservations as a CSV file, which is made as it is sent."""

import csv
import io
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import UTC, datetime
from operator import attrgetter

from app.background import paced
from app.placement.sizes import RESOURCES
from app.reservations.model import Reservation
from app.reservations.search import Filters, Search

# Without this mark, Excel takes UTF-8 for the system's own code page.
_BYTE_ORDER_MARK = "\ufeff"
# What a spreadsheet would run as a formula; or would read as a number, and so alter.
_FORMULA = r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]"
_MISREAD_NUMBER = r"(?:0\d+|\d{16,}|[\d.]+[eE][+-]?\d+)$"
_NEEDS_APOSTROPHE = re.compile(f"{_FORMULA}|{_MISREAD_NUMBER}")


def _columns(names: Mapping[str, str]) -> dict[str, Callable[[Reservation], object]]:
    def plain(*fields: str) -> dict[str, Callable[[Reservation], object]]:
        return {name: attrgetter(name) for name in fields}

    return {
        **plain("created_at", "id", "client", "kind", "status", "external_id", "customer", "plan"),
        "price": lambda hold: hold.price and hold.price.amount,
        "currency": lambda hold: hold.price and hold.price.currency,
        "location_id": attrgetter("location_id"),
        "location": lambda hold: names.get(hold.location_id),
        "node_id": lambda hold: hold.node_id or None,
        **{name: attrgetter(f"size.{name}") for name in RESOURCES},
        "allocations": lambda hold: " ".join(port.address for port in hold.allocations),
        "labels": lambda hold: ", ".join(sorted(hold.labels)),
        **plain("egg", "server_id", "at_risk", "shortfall", "shortfall_at"),
        **plain("expires_at", "paid_at", "confirmed_at"),
        "metadata": attrgetter("metadata_json"),
    }


async def as_csv(
    search: Search, filters: Filters, location_names: Mapping[str, str]
) -> AsyncIterator[str]:
    """Return the file in pieces, newest reservation first. It holds one batch at a time.

    The first batch is read before this returns, so that an outage gets an error and not a file
    with only a heading. A later failure breaks the connection, which the caller sees as one.
    """
    columns, batches = _columns(location_names), search.every(filters)
    first: list[Reservation] = await anext(batches, [])

    async def lines(holds: list[Reservation]) -> str:
        rows = [[_cell(get(hold)) for get in columns.values()] async for hold in paced(holds)]
        return _written(rows)

    async def pieces() -> AsyncIterator[str]:
        yield _BYTE_ORDER_MARK + _written([columns]) + await lines(first)
        async for holds in batches:
            yield await lines(holds)

    return pieces()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _NEEDS_APOSTROPHE.match(value) else value
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return value


def _written(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
