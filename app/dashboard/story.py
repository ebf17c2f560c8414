"""Telling events in plain sentences, for an order's history and the audit trail."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from app.dashboard.formatting import asked, size_in_words, stamp, title
from app.dashboard.names import Names
from app.dashboard.other_events import sentences
from app.events.feed import Event
from app.monitoring.order_wording import RISKS, SHORTFALLS
from app.placement.sizes import RESOURCES, Size
from app.placement.wording import listed, told_apart
from app.reservations.unit_of_work import SYSTEM

Data = Mapping[str, Any]

_TITLES = {
    "reservation.created": "Held",
    "reservation.confirmed": "Paid for",
    "reservation.offered": "Offered room",
    "reservation.fulfilled": "Fulfilled",
    "reservation.reverted": "Held again",
    "reservation.at_risk": "At risk",
    "reservation.shortfall": "Paid for, and could not go on",
    "reservation.server_changed": "Its server changed",
    "gateway.observed": "Order watched by the gateway",
    "gateway.refused": "Order refused by the gateway",
    "gateway.failed": "Order failed on its node",
    "sync.requested": "Panel read on request",
    "key.created": "Key made",
    "alert.digest": "Alerts summed up",
}
_FIELDS = {
    "node_id": "Node",
    "location_id": "Location",
    "allocations": "Ports",
    "prefer_labels": "Preferred labels",
    "expires_at": "Deadline",
}
# What every event records of its reservation. Those of 0.1.0 tell of changes in no other way.
_STATE = (*RESOURCES, "node_id", "external_id", "customer", "expires_at")


class Step(NamedTuple):
    event: Event
    title: str
    lines: list[str]


def history(events: Sequence[Event], names: Names) -> list[Step]:
    """Tell one reservation's events, which come oldest first."""
    return [
        tell(event, names, earlier) for earlier, event in zip([None, *events], events, strict=False)
    ]


def tell(event: Event, names: Names, earlier: Event | None = None) -> Step:
    """Tell one event. `earlier` is the one before it in its reservation's history."""
    if not event.reservation_id:
        return Step(event, _heading(event, None), list(sentences(event, names)))
    told = _ReservationEvent(event, names, earlier)
    lines = [*told.what_happened(), *told.what_changed(), *told.why()]
    return Step(event, _heading(event, earlier), lines)


def _heading(event: Event, earlier: Event | None) -> str:
    what, data = event.type.removeprefix("reservation."), event.data
    if what == "expired" and data.get("released"):
        return "Released"
    if what == "changed" and data.get("no_longer_at_risk"):
        return "No longer at risk"
    if what == "changed" and data.get("resolved"):
        return "Settled"
    if what == "created" and data.get("status") == "waiting":
        return "Joined the line"
    if what == "confirmed" and event.actor == SYSTEM:
        return "Confirmed, in its turn"
    if what == "confirmed" and earlier and earlier.type == "reservation.shortfall":
        return "Confirmed"
    return _TITLES.get(event.type) or title(what.replace(".", "_"))


class _ReservationEvent:
    """Words one event of a reservation, as three groups of sentences."""

    def __init__(self, event: Event, names: Names, earlier: Event | None) -> None:
        self._what = event.type.removeprefix("reservation.")
        self._data, self._at, self._names = event.data, event.at, names
        self._earlier: Data = earlier.data if earlier else {}
        self._earlier_at = earlier.at if earlier else event.at

    def what_happened(self) -> Iterator[str]:
        data, node = self._data, self._show("node_id", self._data.get("node_id"))
        match self._what:
            case "created":
                yield from self._what_was_asked(node)
            case "fulfilled" if data.get("kind") == "upgrade":
                yield f"Server {data['server_id']} has its new size."
            case "fulfilled" if data.get("server_id"):
                yield f"Server {data['server_id']} appeared on {node}."
                for name, pair in data.get("differences", {}).items():
                    held, made = self._pair(name, pair["held"], pair["server"])
                    yield f"{_label(name)}: {held} was held, and the server has {made}."
            case "reverted":
                yield f"Server {data['vanished_server_id']} was deleted before it was installed."
                yield f"The room is held again, on {node}."
            case "at_risk" if data.get("at_risk") in RISKS:
                yield f"It {RISKS[data['at_risk']].news}."
            case "shortfall" if data.get("reason") in SHORTFALLS:
                lacking = list(map(title, data.get("causes", data.get("limited_by", ()))))
                yield f"It {SHORTFALLS[data['reason']].news}."
                if lacking:
                    yield f"In the way: {listed(lacking)}."
            case "moved" if data.get("failed"):
                yield "Its node had failed to create the server."
            case "offered":
                until = self._show("expires_at", data["expires_at"])
                yield f"Its turn came, and room was held on {node} until {until}."
            case "server_changed":
                yield self._server_change()

    def what_changed(self) -> Iterator[str]:
        if self._what in ("created", "fulfilled", "reverted", "offered", "server_changed"):
            return
        for name, change in self._changes().items():
            if not change:
                yield f"{_label(name)} was replaced."
            elif name != "expires_at" or (change["to"] and self._what != "expired"):
                old, new = self._pair(name, change["from"], change["to"])
                shift = new if change["from"] in (None, []) else f"from {old} to {new}"
                yield f"{_label(name)}: {shift}."

    def why(self) -> Iterator[str]:
        data = self._data
        if data.get("no_longer_at_risk") in RISKS:
            yield f"This is over: {RISKS[data['no_longer_at_risk']].title.lower()}."
        elif self._earlier.get("at_risk") and not data.get("at_risk") and self._is_live:
            yield "It is no longer at risk."
        if server_id := data.get("mismatched_server_id"):
            yield f"Server {server_id} has its external id, but is another order's."
        elif "mismatched_server_id" in data:
            yield "No other order's server has its external id any more."
        if server_id := data.get("resolved_by_server_id"):
            yield f"The buyer has a server: server {server_id}."
        elif data.get("resolved"):
            yield "The payment is no longer waiting for a server or a refund."
        if data.get("reason") and self._what != "shortfall":
            yield f"Reason: {data['reason']}"

    @property
    def _is_live(self) -> bool:
        return self._data.get("status") in ("pending", "confirmed")

    def _what_was_asked(self, node: str) -> Iterator[str]:
        data = self._data
        size = size_in_words(Size(*(data[name] for name in RESOURCES)))
        if data.get("kind") == "upgrade":
            yield f"Asked for server {data['server_id']} to have {size}."
        else:
            place = data.get("location_id")
            where = f", in {self._names.location(place)}" if place else ""
            yield f"Asked for {size}{where}."
        deadline = data.get("expires_at")
        until = f" until {self._show('expires_at', deadline)}" if deadline else ""
        if data.get("node_id"):
            yield f"Room was held on {node}{until}."
        else:
            yield f"Nothing fitted, so it waits{until}."

    def _server_change(self) -> str:
        server, before, after = (self._data[key] for key in ("server_id", "before", "server"))
        if after is None:
            return f"Server {server} was deleted."
        if self._data["change"] == "transferred":
            old, new = self._pair("node_id", before["node_id"], after["node_id"])
            return f"Server {server} was transferred from {old} to {new}."
        pairs = {name: self._pair(name, before[name], after[name]) for name in RESOURCES}
        changes = (
            f"{title(name)} from {old} to {new}" for name, (old, new) in pairs.items() if old != new
        )
        return f"Server {server} was resized: {'; '.join(changes)}."

    def _changes(self) -> Data:
        data, earlier = self._data, self._earlier
        if "changes" in data:
            return dict(data["changes"])
        recorded = (name for name in _STATE if name in data and name in earlier)
        return {
            name: {"from": earlier[name], "to": data[name]}
            for name in recorded
            if earlier[name] != data[name]
        }

    def _pair(self, name: str, old: Any, new: Any) -> tuple[str, str]:
        if name in RESOURCES and old and new:
            return told_apart(old, new, name)
        return self._show(name, old, self._earlier_at), self._show(name, new)

    def _show(self, name: str, value: Any, at: datetime | None = None) -> str:
        if name in RESOURCES:
            return asked(value, name)
        if name == "node_id":
            return self._names.node(value, at or self._at)
        if value in (None, []):
            return "none"
        if name == "location_id":
            return self._names.location(value)
        if name == "expires_at":
            return stamp(datetime.fromisoformat(value))
        return ", ".join(value) if isinstance(value, list) else str(value)


def _label(name: str) -> str:
    return _FIELDS.get(name) or title(name)
