"""One soak: buyers keep coming while faults fire, with a checkpoint after each round of them."""

import asyncio
import sys
import time
from collections import Counter
from random import Random

import uvloop

from app.demo.panel import SECRET_MARKER, SimulatedPanel
from benchmarks.soak.buyers import SHORT_TTL, Buyers
from benchmarks.soak.courier import Courier
from benchmarks.soak.faults import Faults, comes_true
from benchmarks.soak.host import POLICY, Host, add_nodes
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.inspector import Inspector
from benchmarks.soak.ledger.messages import Request
from benchmarks.soak.ledger.room import NEVER, Room
from benchmarks.soak.ledger.sales import Sales
from benchmarks.soak.report import Plan, Report
from benchmarks.soak.shop import Shop
from benchmarks.soak.stage import MAX_STALENESS, Stage, staged

# Buyers are paced to spread a round's operations over this long, so a short run costs little CPU.
SELLING_SECONDS_A_ROUND = 15
STANDSTILL_SECONDS = 120
RUSHES = 10  # in each location, before each round


def soak(plan: Plan) -> Report:
    async def run() -> Report:
        random, findings = Random(plan.seed), Findings()
        with SimulatedPanel() as panel:
            panel.rate_limit = None
            room = Room(add_nodes(panel, random), findings)
            host = Host(panel, room, findings, random)
            async with staged(panel, plan.without) as stage:
                return await Soak(plan, stage, host, room, findings).run()

    return uvloop.run(run())


class Soak:
    def __init__(
        self, plan: Plan, stage: Stage, host: Host, room: Room, findings: Findings
    ) -> None:
        self._plan, self._stage, self._host = plan, stage, host
        self._room, self._findings = room, findings
        self._sales = sales = Sales(room, findings, MAX_STALENESS)
        self._courier = courier = Courier(stage.replicas, sales.hear)
        self._shop = shop = Shop(courier, sales, room, findings)
        self._buyers = Buyers(shop, host, room.locations, plan.seed)
        self._inspector = Inspector(courier.ask, sales, room, findings)
        self._faults = Faults(stage, host, shop, courier, sales, findings).by_name
        self._fired = Counter(dict.fromkeys(self._faults, 0))
        self._began = time.monotonic()

    async def run(self) -> Report:
        plan = self._plan
        await self._courier.ask(Request("PUT", "/v1/admin/policy", POLICY, admin=True))
        pace = plan.operations / plan.faults / SELLING_SECONDS_A_ROUND if plan.faults else NEVER
        async with asyncio.TaskGroup() as group:
            jobs = [
                self._conduct(),
                self._watch_for_trouble(),
                self._buyers.arrive(pace),
                self._host.work(self._courier),
                self._inspector.keep_watch(),
            ]
            tasks = list(map(group.create_task, jobs))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._room.judge()  # now, while the requests that are cut short still count as open
            for task in tasks:
                task.cancel()
        tally = self._shop.tally
        tally["writes on a nearly full fleet"] = self._room.writes_nearly_full
        tally["retries"] = self._courier.retries
        return Report(plan, time.monotonic() - self._began, tally, self._fired, self._findings)

    async def _conduct(self) -> None:
        plan, random = self._plan, Random(self._plan.seed)
        gap = plan.operations / (plan.faults * len(self._faults) + 1)
        due = 0.0
        async with self._buyers.kept_out():
            await self._rush_for_the_last_room()
        for round_number in range(plan.faults):
            if round_number:
                await self._checkpoint(is_last=False)
            for name in random.sample(list(self._faults), len(self._faults)):
                await self._sell_until(due := due + gap)
                self._announce(name)
                self._host.fault_ends_at = NEVER
                self._fired[name] += await self._faults[name]()
                self._host.fault_ends_at = time.time()
        await self._sell_until(plan.operations)
        await self._checkpoint(is_last=True)
        await self._search_for_secrets()
        for replica in self._stage.replicas:
            failures = [
                line for line in replica.log.read_text().splitlines() if "Traceback" in line
            ]
            complaint = f"a replica logged {len(failures)} tracebacks, such as {failures[:1]}"
            self._findings.check(Promise.NO_ERROR, not failures, complaint)

    def _announce(self, step: str) -> None:
        seconds, done = time.monotonic() - self._began, self._shop.tally["operations"]
        print(f"{seconds:4.0f} s {done:7,} operations  {step}", file=sys.stderr)

    async def _sell_until(self, operations: float) -> None:
        """And until sales have resumed, so that the next fault meets a Roost at work."""
        tally = self._shop.tally
        granted = tally["granted"] + 5
        await comes_true(
            lambda: tally["operations"] >= operations and tally["granted"] >= granted, NEVER
        )

    async def _watch_for_trouble(self) -> None:
        """Returns once going on would show nothing more."""
        breaches, without = self._findings.breaches, self._plan.without
        while True:
            done = self._shop.tally["operations"]
            for _ in range(STANDSTILL_SECONDS * 10):
                await asyncio.sleep(0.1)
                if without.promise in breaches if without else breaches:
                    return
            if self._shop.tally["operations"] == done:
                self._findings.check(Promise.NO_ERROR, False, "sales came to a standstill")
                return

    async def _checkpoint(self, *, is_last: bool) -> None:
        self._announce("Checkpoint")
        async with self._buyers.kept_out():
            await self._host.seen()
            async with self._host.pause:
                await self._compare_nodes(Promise.COUNTED_ONCE)
                # No sweep runs and nothing else is written, so only the clock can free its room.
                await self._buyers.walk_away(self._room.locations[0])
                await self._compare_nodes(Promise.DEADLINES)
                await self._inspector.compare_reservations(from_the_start=is_last)
                if not is_last:
                    await self._rush_for_the_last_room()
        self._shop.tally["checkpoints"] += 1

    async def _rush_for_the_last_room(self) -> None:
        room = self._room
        for location in RUSHES * room.locations:
            largest = max(room.memory_left(node, time.time()) for node in room.nodes_in(location))
            await self._buyers.rush(location, max(1, largest))

    async def _compare_nodes(self, promise: Promise) -> None:
        deadlines = (sale.deadline - time.time() for sale in self._sales.by_id.values())
        await asyncio.sleep(0.01 + max((s for s in deadlines if s <= SHORT_TTL), default=0))
        for replica in self._stage.replicas:
            await self._inspector.compare_nodes(replica.wire.send, self._host.servers(), promise)

    async def _search_for_secrets(self) -> None:
        postgres = self._stage.postgres
        secrets = {"a server's variables": SECRET_MARKER, **self._stage.keys}
        logs = [postgres.log, *(replica.log for replica in self._stage.replicas)]
        texts = {f"the log {log}": log.read_text(errors="replace") for log in logs}
        for table in await postgres.fetch("SELECT relid::regclass::text FROM pg_stat_user_tables"):
            rows = await postgres.fetch(f"SELECT each::text FROM {table} AS each")
            texts[f"the table {table}"] = "".join(rows)
        for place, text in texts.items():
            found = [name for name, secret in secrets.items() if secret in text]
            self._findings.check(Promise.NO_SECRET, not found, f"{place} holds {found}")
