"""The shop's calls. Each is one operation, and enters what it was told in the ledger."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.soak.courier import Courier, Unanswered
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Answer, Document, Request
from benchmarks.soak.ledger.room import NEVER, NOTHING, Amounts, Room, Span, Stay, Wish
from benchmarks.soak.ledger.rules import Rule
from benchmarks.soak.ledger.sales import SEAT, SIZE, Sale, Sales
from benchmarks.soak.ledger.stock import PLANS, Stock, terms_of

LINE_SECONDS = 3  # before a shortfall is refunded
ALERT_SECONDS = 90
LINE_CHECK_SECONDS = 0.4


class Abandoned(Exception):
    """A promise was broken, and this checkout cannot go on."""


class Shop:
    def __init__(self, courier: Courier, sales: Sales, room: Room, findings: Findings) -> None:
        self.tally: Counter[str] = Counter()
        self._courier, self._sales, self._room, self._findings = courier, sales, room, findings
        self._stock = Stock(room, findings)

    @property
    def grants(self) -> int:
        return self.tally["holds, carts and upgrades granted"]

    async def publish_plans(self) -> None:
        for plan in PLANS:
            await self._save(Request("PUT", f"/v1/plans/{plan}", {"name": plan, **terms_of(plan)}))

    async def save_rule(self, rule_id: str, rule: Rule, members: list[str]) -> None:
        nodes = [{"id": node_id} for node_id in rule.node_ids]
        body = {"kind": rule.kind, "members": members, "nodes": nodes}
        await self._save(Request("PUT", f"/v1/admin/rules/{rule_id}", body, admin=True))

    async def _save(self, request: Request) -> None:
        with self._operation():
            reply = (await self._courier.ask(request)).reply
            complaint = f"{request} answered {reply.document}"
            if not self._findings.check(Promise.NO_ERROR, not reply.code, complaint):
                raise Abandoned

    async def read_stock(self, location: str) -> None:
        request = Request("GET", f"/v1/stock?location={location}", needs_panel=True)
        with self._operation():
            self._stock.shown(location, (await self._ask(request, location)).reply)

    async def browse(self, location: str, size: Document) -> None:
        query = "&".join(f"{name}={amount}" for name, amount in size.items())
        request = Request("GET", f"/v1/locations/{location}/availability?{query}", needs_panel=True)
        with self._operation():
            reply = (await self._ask(request, location)).reply
            if not reply.document["fits"]:
                wish = Wish(Amounts(**size, ports=1), self._room.nodes_in(location), "a visitor")
                self._room.refused(wish, reply.span)

    async def hold(self, key: str, order: Document) -> Sale | None:
        location, request = order["location"], creation("/v1/reservations", key, _body(order))
        with self._operation():
            answer = await self._create(request, location)
            if not answer.reply.code:
                return self._open(answer.reply.document, answer.span, order)
            wish = Wish(_wanted(order), self._room.nodes_in(location), key, order.get("member"))
            self._room.refused(wish, answer.reply.span)
            return None

    async def hold_cart(self, key: str, orders: list[Document], rule: Rule | None) -> list[Sale]:
        body = {"items": list(map(_body, orders)), "colocation": rule and {"kind": rule.kind}}
        request = creation("/v1/reservation-batches", key, body)
        with self._operation():
            answer = await self._create(request, orders[0]["location"])
            items = zip(answer.reply.document.get("items", ()), orders, strict=False)
            return [self._open(told, answer.span, order) for told, order in items]

    def _open(self, told: Document, span: Span, order: Document) -> Sale:
        self.tally["holds of a plan"] += "plan" in order
        if member := order.get("member"):
            self.tally[f"holds under a {member.rule.kind} rule"] += 1
        return self._sales.open(told, span, order, NOTHING)

    async def upgrade(self, key: str, order: Document, node_id: int, had: Amounts) -> Sale | None:
        location = self._room.nodes[node_id].location
        with self._operation():
            answer = await self._create(creation("/v1/upgrades", key, order), location)
            if not answer.reply.code:
                return self._sales.open(answer.reply.document, answer.span, order, had)
            added = Amounts(*(order[name] - getattr(had, name) for name in SIZE))
            self._room.refused(Wish(added, [node_id], key), answer.reply.span)
            return None

    async def click_again(self, key: str, order: Document, sale: Sale) -> None:
        request = Request("POST", "/v1/reservations", _body(order), key, served_until=NEVER)
        with self._operation():
            reply = (await self._courier.ask(request)).reply
            self.tally["operations"] += 1
            found = reply.code or reply.document["id"]
            complaint = f"the key of {sale.id} was then answered with {reply.status} {found}"
            if not self._findings.check(Promise.STORED, found == sale.id, complaint):
                raise Abandoned
            self._sales.compare(sale, reply.document, reply.span, {})

    async def look(self, sale: Sale, reseated: bool = False, **changes: Any) -> None:
        with self._operation(sale):
            answer = await self._read(sale)
            told = answer.reply.document
            self._enter(sale, answer, changes | (_taken_from(told, *SEAT) if reseated else {}))

    async def edit(self, sale: Sale, size: Document) -> None:
        wanted = sale.amounts._replace(**size)
        with self._operation(sale):
            if answer := await self._change(sale, Request("PATCH", _path(sale), size), wanted):
                self._enter(sale, answer, size | _taken_from(answer.reply.document, *SEAT))

    async def extend(self, sale: Sale, seconds: int) -> None:
        with self._operation(sale):
            if answer := await self._change(sale, _action(sale, "extend", ttl_seconds=seconds)):
                self._sales.check_term(answer.reply.document, answer.span, seconds, sale.deadline)
                self._enter(sale, answer, _taken_from(answer.reply.document, "expires_at"))

    async def confirm(self, sale: Sale, external_id: str) -> bool:
        request, began = _action(sale, "confirm", external_id=external_id), time.time()
        with self._operation(sale):
            if answer := await self._change(sale, request, sale.amounts):
                changes = {"status": "confirmed", "expires_at": None, "external_id": external_id}
                if sale.deadline <= answer.span.end:
                    self.tally["late confirms"] += 1
                    changes |= _taken_from(answer.reply.document, *SEAT)
                self._enter(sale, answer, changes)
            else:  # A shortfall keeps the id that its payment brought.
                sale.told = sale.told | {"external_id": external_id}
                await self._wait_in_line(sale, began)
        return bool(sale.told["status"] == "confirmed")

    async def _wait_in_line(self, sale: Sale, paid_from: float) -> None:
        """Watch a shortfall until it has room, or is refunded. Some wait for their alert first."""
        self.tally["shortfalls"] += 1
        expects_alert = self.tally["shortfalls"] % 4 == 1
        joined_by = still_waiting_at = time.time()
        gives_up_at = joined_by + (ALERT_SECONDS if expects_alert else LINE_SECONDS)
        while (answer := await self._read(sale)).reply.document["status"] != "confirmed":
            paid_from = still_waiting_at = answer.reply.span.start
            self._sales.compare(sale, answer.reply.document, answer.reply.span, {})
            is_named = expects_alert and await self._alert_names(sale)
            if is_named or time.time() > gives_up_at:
                complaint = f"no alert named {sale.id} in {ALERT_SECONDS} seconds"
                self._findings.check(
                    Promise.NO_ORDER_LOST, is_named or not expects_alert, complaint
                )
                refund = Request("POST", f"{_path(sale)}/cancel", served_until=NEVER)
                answer = await self._ask(refund, sale.told["location_id"])
                break
            await asyncio.sleep(LINE_CHECK_SECONDS)

        told, span = answer.reply.document, Span(paid_from, answer.span.end)
        nodes = self._room.nodes_in(told["location_id"])
        wish = Wish(sale.amounts, nodes, sale.id, sale.member)
        self._room.waited(wish, Span(joined_by, still_waiting_at))
        self._sales.compare(sale, told, span, _taken_from(told, "status", "expires_at", *SEAT))
        self._sales.enter(sale, told, span)
        if told["confirmed_at"]:  # It had its turn, if only a moment before its refund.
            self.tally["shortfalls served from the line"] += 1
            stay = Stay(told["node_id"], sale.amounts, *span, subject=sale.id, member=sale.member)
            self._room.add(stay)

    async def _alert_names(self, sale: Sale) -> bool:
        reply = (await self._courier.ask(Request("GET", "/v1/admin/alerts", admin=True))).reply
        return any(alert.get("reservation_id") == sale.id for alert in reply.document["items"])

    async def cancel(self, sale: Sale, *, maybe_built: bool = False) -> None:
        request = Request("POST", f"{_path(sale)}/cancel", served_until=NEVER)
        with self._operation(sale):
            answer = await self._ask(request, sale.told["location_id"])
            built = _taken_from(answer.reply.document, "server_id", *SEAT, *SIZE)
            changes = {"status": "cancelled", "expires_at": None}
            self._enter(sale, answer, changes | built if maybe_built else changes)

    async def _create(self, request: Request, location: str) -> Answer:
        answer = await self._ask(request, location, "no_capacity")
        self.tally["holds, carts and upgrades granted"] += not answer.reply.code
        self.tally["answers recovered by key"] += answer.reply.status == 200
        return answer

    async def _change(
        self, sale: Sale, request: Request, wanted: Amounts | None = None
    ) -> Answer | None:
        """None if it was refused, which for lack of room it may be only if it `wanted` some."""
        location = sale.told["location_id"]
        refusals = ["reservation_expired", *(["no_capacity"] if wanted else [])]
        answer = await self._ask(request, location, *refusals)
        if not (reply := answer.reply).code:
            return answer
        if answer.doubted:  # An earlier attempt may have done what this one could not.
            found = await self._read(sale)
            self._sales.enter(sale, found.reply.document, Span(answer.span.start, found.span.end))
        if wanted and reply.code == "no_capacity":
            is_upgrade = sale.told["kind"] == "upgrade"
            nodes = [sale.told["node_id"]] if is_upgrade else self._room.nodes_in(location)
            self._room.refused(Wish(wanted, nodes, sale.id, sale.member), reply.span)
        else:
            early = f"{sale.id} was refused as expired in {reply.span}, before {sale.deadline}"
            self._findings.check(Promise.DEADLINES, sale.deadline <= reply.span.end, early)
        return None

    async def _read(self, sale: Sale) -> Answer:
        request = Request("GET", _path(sale), served_until=NEVER)
        return await self._ask(request, sale.told["location_id"])

    async def _ask(self, request: Request, location: str, *refusals: str) -> Answer:
        answer = await self._courier.ask(request)
        reply = answer.reply
        self.tally["operations"] += 1
        if request.method != "GET":
            self.tally["writes refused" if reply.code else "writes carried out"] += 1
            self._room.written(location, reply.span.start)
        if reply.status >= 400 and reply.code not in refusals:
            # These two mean that a hold, or the key that it was made with, has been forgotten.
            lost = reply.code in ("reservation_not_found", "external_id_in_use")
            promise = Promise.STORED if lost else Promise.NO_ERROR
            self._findings.check(promise, False, f"{request} answered {reply.document}")
            raise Abandoned
        return answer

    def _enter(self, sale: Sale, answer: Answer, changes: Document) -> None:
        self._sales.compare(sale, answer.reply.document, answer.reply.span, changes)
        self._sales.enter(sale, answer.reply.document, answer.span)

    @contextmanager
    def _operation(self, sale: Sale | None = None) -> Iterator[None]:
        began = time.time()
        with self._room.awaiting_answer():
            try:
                yield
            except (Unanswered, Abandoned) as failure:
                if isinstance(failure, Unanswered):
                    self._findings.check(Promise.NO_ERROR, False, str(failure))
                if sale and sale.stay:
                    sale.stay.end(Span(began, NEVER))
                raise Abandoned from None


def creation(path: str, key: str, body: Document) -> Request:
    return Request("POST", path, body, key, needs_panel=True)


def _body(order: Document) -> Document:
    """An order's `member` is for the ledger, as are the terms that its plan supplies."""
    unsent = ("member", *(terms_of(order["plan"]) if "plan" in order else ()))
    return {name: value for name, value in order.items() if name not in unsent}


def _path(sale: Sale) -> str:
    return f"/v1/reservations/{sale.id}"


def _action(sale: Sale, name: str, **body: object) -> Request:
    return Request("POST", f"{_path(sale)}/{name}", body, served_until=sale.deadline)


def _wanted(order: Document) -> Amounts:
    return Amounts(*(order[name] for name in SIZE))._replace(ports=order["ports"]["count"])


def _taken_from(told: Document, *names: str) -> Document:
    """For the fields that are Roost's to choose."""
    return {name: told[name] for name in names}
