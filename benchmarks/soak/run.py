"""One soak: buyers keep coming while faults fire, with a checkpoint after each round of them."""

import asyncio
import sys
import time
from collections import Counter
from random import Random

import uvloop

from app.demo.panel import SimulatedPanel
from benchmarks.soak.billing import Billing
from benchmarks.soak.buyers import Buyers
from benchmarks.soak.checkpoints import Checkpoints
from benchmarks.soak.courier import Courier
from benchmarks.soak.evidence import keep_evidence
from benchmarks.soak.faults import Faults
from benchmarks.soak.host import POLICY, Host, add_nodes
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.inspector import Inspector
from benchmarks.soak.ledger.messages import Request
from benchmarks.soak.ledger.room import NEVER, Room
from benchmarks.soak.ledger.sales import Sales
from benchmarks.soak.report import Plan, Report
from benchmarks.soak.shop import Shop
from benchmarks.soak.staff import Staff
from benchmarks.soak.stage import Stage, staged

# Buyers are paced to spread a round's operations over this long, so a short run costs little CPU.
SELLING_SECONDS_A_ROUND = 15
STANDSTILL_SECONDS = 120


def soak(plan: Plan) -> Report:
    async def run() -> Report:
        random, findings = Random(plan.seed), Findings()
        with SimulatedPanel(plan.panel) as panel:
            panel.rate_limit = None
            room = Room(add_nodes(panel, random), findings)
            host = Host(panel, room, findings, random, plan.max_staleness)
            async with staged(panel, plan) as stage:
                return await Soak(plan, stage, host, room, findings).run()

    return uvloop.run(run())


class Soak:
    def __init__(
        self, plan: Plan, stage: Stage, host: Host, room: Room, findings: Findings
    ) -> None:
        self._plan, self._stage, self._host = plan, stage, host
        self._room, self._findings = room, findings
        self._sales = sales = Sales(room, findings, plan.max_staleness)
        self._courier = courier = Courier(stage.replicas, sales.hear)
        self._shop = shop = Shop(courier, sales, room, findings)
        billing = Billing(courier, host, shop, room, findings, stage.postgres)
        staff = Staff(courier, host, room, findings, shop.tally, is_crowded=plan.is_long)
        self._buyers = Buyers(shop, billing, staff, host, room, plan.seed)
        self._inspector = Inspector(courier.ask, sales, room, findings)
        self._checkpoints = Checkpoints(
            stage, host, self._buyers, self._inspector, sales, room, findings
        )
        self._faults = Faults(stage, host, shop, courier, sales, findings)
        self._fired = Counter(dict.fromkeys(self._faults.by_name, 0))
        self._began = time.monotonic()

    async def run(self) -> Report:
        plan = self._plan
        await self._courier.ask(Request("PUT", "/v1/admin/policy", POLICY, admin=True))
        await self._shop.publish_plans()
        pace = plan.operations / plan.faults / SELLING_SECONDS_A_ROUND if plan.faults else NEVER
        async with asyncio.TaskGroup() as group:
            jobs = [
                self._conduct(),
                self._watch_for_trouble(),
                self._buyers.arrive(pace),
                self._host.work(self._courier, self._stage.postgres),
                self._inspector.keep_watch(),
            ]
            tasks = list(map(group.create_task, jobs))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._room.judge()  # now, while the requests that are cut short still count as open
            for task in tasks:
                task.cancel()
        if self._findings.breaches and not plan.without:
            folder = await keep_evidence(self._stage, self._host.panel)
            print(f"The logs and tables are in {folder}.", file=sys.stderr)
        tally = self._shop.tally
        tally["writes on a nearly full fleet"] = self._room.writes_nearly_full
        tally["retries"] = self._courier.retries
        return Report(plan, time.monotonic() - self._began, tally, self._fired, self._findings)

    async def _conduct(self) -> None:
        plan, random = self._plan, Random(self._plan.seed)
        rounds = [self._faults.round(random) for _ in range(plan.faults)]
        gap = plan.operations / (sum(map(len, rounds)) + 1)
        due = 0.0
        await self._checkpoints.first()
        for round_number, steps in enumerate(rounds):
            if round_number:
                self._announce("Checkpoint")
                await self._checkpoints.between_rounds()
            for names in steps:
                await self._sell_until(due := due + gap)
                await self._fire(names)
        await self._sell_until(plan.operations)
        self._announce("Last checkpoint")
        await self._checkpoints.last()

    async def _fire(self, names: tuple[str, ...]) -> None:
        async def fire(name: str, after: float) -> None:
            await asyncio.sleep(after)
            took_effect = await self._faults.by_name[name]()
            self._fired[name] += took_effect

        self._announce(" + ".join(names))
        self._host.fault_ends_at = NEVER
        await asyncio.gather(*(fire(name, after) for after, name in enumerate(names)))
        self._host.fault_ends_at = time.time()

    def _announce(self, step: str) -> None:
        seconds, done = time.monotonic() - self._began, self._shop.tally["operations"]
        print(f"{seconds:4.0f} s {done:7,} operations  {step}", file=sys.stderr)

    async def _sell_until(self, operations: float) -> None:
        """And until sales have resumed, so that the next fault meets a Roost at work."""
        shop, grants = self._shop, self._shop.grants + 5
        while shop.tally["operations"] < operations or shop.grants < grants:
            await asyncio.sleep(0.02)

    async def _watch_for_trouble(self) -> None:
        """Returns once going on would show nothing more."""
        breaches, without = self._findings.breaches, self._plan.without
        while True:
            grants = self._shop.grants
            for _ in range(STANDSTILL_SECONDS * 10):
                await asyncio.sleep(0.1)
                if (without.promise in breaches) if without else breaches:
                    return
            if self._shop.grants == grants:
                self._findings.check(Promise.NO_ERROR, False, "sales came to a standstill")
                return
