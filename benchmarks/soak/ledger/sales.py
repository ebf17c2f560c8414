"""Each sale as its buyer was last told it, and whether each answer follows from the one before."""

import time
from dataclasses import dataclass
from datetime import datetime

from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Document, Reply, Request
from benchmarks.soak.ledger.room import NEVER, NOTHING, Amounts, Room, Span, Stay
from benchmarks.soak.ledger.rules import Member

SIZE = ("memory", "cpu", "disk")
SEAT = ("node_id", "allocations")
TERMS = ("id", "kind", "status", "location_id", "external_id", "server_id", "expires_at", "plan")


def deadline_of(reservation: Document) -> float:
    text = reservation["expires_at"]
    return datetime.fromisoformat(text).timestamp() if text else NEVER


@dataclass(slots=True, eq=False)
class Sale:
    told: Document
    present: Amounts = NOTHING  # An upgrade takes only what it adds to its server's size.
    member: Member | None = None
    stay: Stay | None = None
    is_handed_over: bool = False  # Its room is in the ledger as its server's.

    def hand_over(self, at: float, unsettled: list[Stay]) -> None:
        """From this moment its room is surely a server's, and may be its own for a while too."""
        if self.stay:
            self.stay.end(Span(at, NEVER))
            unsettled.append(self.stay)
        self.stay, self.is_handed_over = None, True

    @property
    def id(self) -> str:
        return str(self.told["id"])

    @property
    def deadline(self) -> float:
        return deadline_of(self.told)

    @property
    def port_ids(self) -> list[int]:
        return [allocation["id"] for allocation in self.told["allocations"]]

    @property
    def amounts(self) -> Amounts:
        added = (self.told[name] - had for name, had in zip(SIZE, self.present, strict=False))
        return Amounts(*added)._replace(ports=len(self.port_ids))

    @property
    def is_held(self) -> bool:
        return self.told["status"] in ("pending", "confirmed") and time.time() < self.deadline


class Sales:
    def __init__(self, room: Room, findings: Findings, max_staleness: float) -> None:
        self.by_id: dict[str, Sale] = {}
        self.panel_lost_at = NEVER  # Since then, no poll can have succeeded.
        self.refused_as_stale = 0
        self._room, self._findings, self._max_staleness = room, findings, max_staleness

    def hear(self, request: Request, reply: Reply) -> None:
        """Check what holds for every attempt, whether or not it is the last."""
        if request.gateway:  # Its answers are the panel's, which `Billing` judges.
            return
        check, said = self._findings.check, f"{request} answered {reply.status} {reply.code}"
        check(Promise.NO_ERROR, reply.status < 500 or reply.status == 503, said)
        too_late = reply.span.start > self.panel_lost_at + self._max_staleness
        is_replay = request.key and reply.status == 200
        if too_late and request.needs_panel and not is_replay:
            check(Promise.FAIL_CLOSED, reply.status == 503, f"{said} on stale figures")
            self.refused_as_stale += reply.code == "panel_unavailable"
        is_shut_out = reply.code == "panel_unavailable"
        if reply.span.end < request.served_until and (too_late or is_shut_out):
            check(Promise.FAIL_CLOSED, not is_shut_out, f"{said} for a live hold")

    def open(self, told: Document, span: Span, ordered: Document, present: Amounts) -> Sale:
        sale = self.by_id[told["id"]] = Sale(told, present, ordered.get("member"))
        asked = {name: ordered.get(name) for name in (*SIZE, "plan")}
        self.compare(sale, told, span, asked | {"status": "pending"})
        if "ports" in ordered:
            has_ports = len(sale.port_ids) == ordered["ports"]["count"]
            self._findings.check(Promise.STORED, has_ports, f"{told} is not {ordered}")
        self.check_term(told, span, ordered["ttl_seconds"])
        self.enter(sale, told, span)
        if sale.stay:
            sale.stay.is_new_hold = True
        return sale

    def compare(self, sale: Sale, told: Document, span: Span, changes: Document) -> None:
        """Apart from `changes`, a reservation is as it was, and only the clock expires it."""
        expected = {name: sale.told[name] for name in (*TERMS, *SIZE, *SEAT)} | changes
        if {told["status"], expected["status"]} <= {"pending", "expired"}:
            deadline = deadline_of(told)
            on_time = deadline > span.start if told["status"] == "pending" else deadline <= span.end
            complaint = f"{sale.id} was {told['status']} in {span}, with the deadline {deadline}"
            self._findings.check(Promise.DEADLINES, on_time, complaint)
            del expected["status"]
        wrong = {name: (told[name], want) for name, want in expected.items() if told[name] != want}
        if told["paid_at"] and told["status"] not in ("fulfilled", "cancelled"):
            is_kept = told["status"] == "confirmed" or bool(told["in_line_since"])
            complaint = f"{sale.id} is paid for, and has neither room nor a place in line"
            self._findings.check(Promise.NO_ORDER_LOST, is_kept, complaint)
        handed_over = "server_id" in changes
        self._findings.check(
            Promise.COUNTED_ONCE if handed_over else Promise.STORED,
            not wrong,
            f"{sale.id} has (found, expected) {wrong}",
        )

    def check_term(self, told: Document, span: Span, seconds: int, earlier: float = 0) -> None:
        soonest, latest = (max(earlier, moment + seconds) for moment in span)
        self._findings.check(
            Promise.DEADLINES,
            soonest <= deadline_of(told) <= latest,
            f"{told['id']} asked for {seconds} seconds in {span}, and got {deadline_of(told)}",
        )

    def enter(self, sale: Sale, told: Document, span: Span) -> None:
        """The sale came to be as told at some moment of the span."""
        sale.told, stay = told, sale.stay
        seat = told["node_id"], sale.amounts, frozenset(sale.port_ids)
        takes_room = told["status"] != "cancelled" and span.start < sale.deadline
        takes_room &= not sale.is_handed_over
        if stay:
            unmoved = seat == (stay.node_id, stay.amounts, stay.port_ids)
            if takes_room and unmoved and span.end < stay.sure_until:
                stay.sure_until = stay.maybe_until = sale.deadline
                return
            stay.end(span)
        sale.stay = None
        if takes_room:
            sale.stay = self._room.add(
                Stay(
                    told["node_id"],
                    sale.amounts,
                    maybe_from=span.start,
                    maybe_until=sale.deadline,
                    sure_from=span.end,
                    sure_until=sale.deadline,
                    port_ids=frozenset(sale.port_ids),
                    owner=sale.id,
                    subject=sale.id,
                    member=sale.member,
                )
            )
