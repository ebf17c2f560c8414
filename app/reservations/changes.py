"""What an event says has changed about a reservation, so that its history can be told."""

from collections.abc import Callable
from typing import Any

from app.reservations.model import Reservation
from app.times import rfc3339

# For each attribute that is followed, how its value is written in JSON.
_FOLLOWED: dict[str, Callable[[Any], object]] = {
    "location_id": str,
    "node_id": lambda node_id: node_id or None,
    "allocations": lambda ports: [port.address for port in ports],
    "labels": sorted,
    "prefer_labels": sorted,
    "egg": int,
    "external_id": str,
    "customer": str,
    "expires_at": rfc3339,
}


def changes(before: Reservation, after: Reservation) -> dict[str, dict[str, object]]:
    """Return {field: {"from": …, "to": …}}. Metadata may be large, so it is only named."""
    found: dict[str, dict[str, object]] = {
        resource: {"from": old, "to": new}
        for resource, old, new in zip(before.size._fields, before.size, after.size, strict=True)
        if old != new
    }
    for name, written in _FOLLOWED.items():
        old, new = getattr(before, name), getattr(after, name)
        if old != new:
            found[name] = {"from": _or_none(written, old), "to": _or_none(written, new)}
    if before.metadata_json != after.metadata_json:
        found["metadata"] = {}
    return found


def _or_none(written: Callable[[Any], object], value: object) -> object:
    return None if value is None else written(value)
