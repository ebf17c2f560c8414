"""Checks that need Roost at rest, with no answer in doubt."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from app.demo.panel import SECRET_MARKER
from benchmarks.soak.buyers import SHORT_TTL, Buyers
from benchmarks.soak.host import Host
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.inspector import Inspector
from benchmarks.soak.ledger.room import Room, Span
from benchmarks.soak.ledger.sales import Sales
from benchmarks.soak.stage import Stage

RUSHES = 10  # in each location


@dataclass(frozen=True)
class Checkpoints:
    stage: Stage
    host: Host
    buyers: Buyers
    inspector: Inspector
    sales: Sales
    room: Room
    findings: Findings

    async def first(self) -> None:
        async with self.buyers.kept_out():
            await self._rush_for_the_last_room()

    async def between_rounds(self) -> None:
        async with self._at_rest():
            await self._compare(from_the_start=False)

    async def last(self) -> None:
        async with self._at_rest():
            await self._compare(from_the_start=True)
            await self._search_what_was_kept()

    @asynccontextmanager
    async def _at_rest(self) -> AsyncIterator[None]:
        with self.host.calls.hurried():
            async with self.buyers.kept_out(), self.host.at_rest():
                yield

    async def _rush_for_the_last_room(self) -> None:
        room = self.room
        for location in RUSHES * room.locations:
            left = (room.left(node, time.time()).memory for node in room.nodes_in(location))
            await self.buyers.rush(location, max(1, *left))

    async def _compare(self, *, from_the_start: bool) -> None:
        with self.host.expecting_only_polls():
            await self._rush_for_the_last_room()
        await self._compare_nodes(Promise.COUNTED_ONCE)
        # No sweep runs and nothing else is written, so only the clock can free this one's room.
        room, now = self.room, Span(time.time(), time.time())
        roomiest = max(room.nodes.values(), key=lambda node: room.surely_left(node.id, now).memory)
        memory = max(1, room.surely_left(roomiest.id, now).memory)
        idler = await self.buyers.walk_away(roomiest.location, memory)
        await self._compare_nodes(Promise.DEADLINES)
        if idler:
            await self.buyers.pay_too_late(idler)
        await self.inspector.compare_reservations(from_the_start=from_the_start)

    async def _compare_nodes(self, promise: Promise) -> None:
        terms = (sale.deadline - time.time() for sale in self.sales.by_id.values())
        await asyncio.sleep(0.01 + max((left for left in terms if left <= SHORT_TTL), default=0))
        for replica in self.stage.replicas:
            await self.inspector.compare_nodes(replica.wire.send, self.host.servers(), promise)

    async def _search_what_was_kept(self) -> None:
        postgres, replicas = self.stage.postgres, self.stage.replicas
        texts = {"Postgres's log": postgres.log.read_text(errors="replace")}
        for number, replica in enumerate(replicas):
            log = texts[f"the log of replica {number}"] = replica.log.read_text()
            failures = [line for line in log.splitlines() if "Traceback" in line]
            complaint = f"{len(failures)} tracebacks were logged, such as {failures[:1]}"
            self.findings.check(Promise.NO_ERROR, not failures, complaint)
        for table in await postgres.fetch("SELECT relid::regclass::text FROM pg_stat_user_tables"):
            rows = await postgres.fetch(f"SELECT each::text FROM {table} AS each")
            texts[f"the table {table}"] = "".join(rows)
        secrets = {"a server's variables": SECRET_MARKER, **self.stage.keys}
        for place, text in texts.items():
            found = [name for name, secret in secrets.items() if secret in text]
            self.findings.check(Promise.NO_SECRET, not found, f"{place} holds {found}")
