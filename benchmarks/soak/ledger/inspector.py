"""Comparing the ledger with what Roost's admin routes say: loosely under way, exactly at rest."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from itertools import cycle

from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Answer, Document, Reply, Request
from benchmarks.soak.ledger.room import Amounts, Room, total
from benchmarks.soak.ledger.sales import SIZE, Sale, Sales

GLANCE_SECONDS = 0.15
PAGE = 1000


class Inspector:
    def __init__(
        self,
        ask: Callable[[Request], Awaitable[Answer]],
        sales: Sales,
        room: Room,
        findings: Findings,
    ) -> None:
        self._ask, self._sales, self._room, self._findings = ask, sales, room, findings
        self._events: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._events_cursor = ""
        self._inspected: set[str] = set()

    async def keep_watch(self) -> None:
        for location in cycle(self._room.locations):
            await asyncio.sleep(GLANCE_SECONDS)
            with self._room.awaiting_answer():
                reply = await self._get(_nodes_path(location))
                for node in reply.document["nodes"]:
                    taken = total(Amounts(**node[part]) for part in ("allocated", "reserved"))
                    self._room.reported(node["node_id"], taken, reply.span)
            self._room.judge()

    async def compare_nodes(
        self,
        send: Callable[[Request], Awaitable[Reply]],
        on_panel: Mapping[int, list[Amounts]],
        promise: Promise,
    ) -> None:
        """At rest, one replica's figures are exactly the panel's servers and the live holds."""
        holds = defaultdict(list)
        for sale in self._sales.by_id.values():
            if sale.is_held:
                holds[sale.told["node_id"]].append(sale.amounts)
        for location in self._room.locations:
            reply = await send(Request("GET", _nodes_path(location), admin=True))
            said = {node["node_id"]: node for node in reply.document["nodes"]}
            for node_id in self._room.nodes_in(location):
                servers, held = total(on_panel[node_id]), total(holds[node_id])
                expected = {
                    "allocated": {name: getattr(servers, name) for name in SIZE},
                    "reserved": {name: getattr(held, name) for name in SIZE},
                    "server_count": len(on_panel[node_id]),
                    "free_ports": self._room.nodes[node_id].limit.ports
                    - servers.ports
                    - held.ports,
                }
                found = {name: said.get(node_id, {}).get(name) for name in expected}
                complaint = f"at rest, node {node_id} showed {found}, not {expected}"
                self._findings.check(promise, found == expected, complaint)

    async def compare_reservations(self, *, from_the_start: bool) -> None:
        """At rest, Roost has the reservations that buyers were told of, and no others."""
        await self._follow_events()
        done = set() if from_the_start else self._inspected
        missing = self._sales.by_id.keys() - done
        async for stored, reply in self._newest_first():
            if stored["id"] in done:
                break
            missing.discard(stored["id"])
            sale = self._sales.by_id.get(stored["id"])
            complaint = f"nobody was told of {stored['id']}, held for {stored['customer']}"
            if self._findings.check(Promise.STORED, sale is not None, complaint) and sale:
                self._sales.compare(sale, stored, reply.span, {})
                self._compare_events(sale)
        self._findings.check(Promise.STORED, not missing, f"Roost has lost {sorted(missing)[:5]}")
        self._inspected = set(self._sales.by_id)

    def _compare_events(self, sale: Sale) -> None:
        events, status = self._events[sale.id], sale.told["status"]
        made = sale.told["kind"] == "create" or status == "fulfilled"
        expected = {
            "created": 1,
            "confirmed": int(sale.told["confirmed_at"] is not None),
            "cancelled": int(status == "cancelled"),
            "fulfilled": events["reservation.reverted"]
            + (sale.told["server_id"] is not None and made),
        }
        found = {name: events[f"reservation.{name}"] for name in expected}
        complaint = f"{sale.id} has the events {found}, not {expected}"
        self._findings.check(Promise.STORED, found == expected, complaint)

    async def _follow_events(self) -> None:
        while True:
            after = self._events_cursor and f"&after={self._events_cursor}"
            page = (await self._get(f"/v1/admin/events?limit={PAGE}{after}")).document
            if not page["items"]:
                return
            self._events_cursor = page["next_cursor"]
            for event in page["items"]:
                self._events[event["reservation_id"]][event["type"]] += 1

    async def _newest_first(self) -> AsyncIterator[tuple[Document, Reply]]:
        path = first = f"/v1/admin/reservations?client=store&limit={PAGE}"
        while True:
            reply = await self._get(path)
            for stored in reply.document["items"]:
                yield stored, reply
            if not (cursor := reply.document["next_cursor"]):
                return
            path = f"{first}&cursor={cursor}"

    async def _get(self, path: str) -> Reply:
        return (await self._ask(Request("GET", path, admin=True))).reply


def _nodes_path(location: str) -> str:
    return f"/v1/admin/locations/{location}/nodes"
