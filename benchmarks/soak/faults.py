"""The faults. Each returns whether it is known to have taken effect."""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import cycle
from random import Random

from app.demo.panel import Call, Reply
from benchmarks.soak import garbage
from benchmarks.soak.courier import Courier
from benchmarks.soak.host import Host
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.room import NEVER
from benchmarks.soak.ledger.sales import Sales
from benchmarks.soak.shop import Shop
from benchmarks.soak.stage import Replica, Stage
from benchmarks.soak.wire import HangUp

PATIENCE_SECONDS = 30
TRANSACTION_SECONDS = 8  # under the time after which Postgres would end an idle one itself

_HOLDS_A_LOCATION = """
    SELECT pid FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE pid = any($1) AND wait_event_type = 'Client' AND backend_xid IS NOT NULL
      AND relation = 'locations'::regclass AND mode = 'RowShareLock'
"""
_OPEN_SINCE = """
    SELECT query FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND xact_start < to_timestamp($1)
"""


async def comes_true(condition: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return bool(condition())


class Faults:
    def __init__(
        self,
        stage: Stage,
        host: Host,
        shop: Shop,
        courier: Courier,
        sales: Sales,
        findings: Findings,
    ) -> None:
        self._stage, self._host = stage, host
        self._shop, self._courier, self._sales, self._findings = shop, courier, sales, findings
        self._kills_the_leader = cycle((False, True))
        self.by_name: dict[str, Callable[[], Awaitable[bool]]] = {
            "A replica killed with -9": self._kill_a_replica,
            "Postgres crash": self._crash_postgres,
            "Buyers' connections dropped": self._hang_up,
            "Database connections dropped": self._cut_the_database_off,
            "Reply to COMMIT lost": self._lose_a_commit,
            "Leader frozen, holding a lock": self._freeze_the_leader,
            "Panel outage": self._cut_the_panel_off,
            "Panel 429s": self._throttle,
            "Panel garbage": self._garble,
            "Panel stalls": self._stall,
        }

    def round(self, random: Random) -> list[tuple[str, ...]]:
        """Every fault once, with each of the panel's troubles at the same time as another fault."""
        *others, outage, throttling, garbling, stall = self.by_name
        kill, crash, hang_up, cut, *alone = others
        partners = random.sample([kill, crash, cut], 3)
        steps: list[tuple[str, ...]] = [*zip((outage, throttling, garbling), partners, strict=True)]
        steps += [(stall, hang_up), *((name,) for name in alone)]
        return random.sample(steps, len(steps))

    async def _kill_a_replica(self) -> bool:
        leader = self._stage.leader
        victim = leader if next(self._kills_the_leader) else self._stage.other_than(leader)
        was_killed = victim.kill() == -signal.SIGKILL
        victim.launch()
        await victim.enter_service()
        if victim is leader:
            await self._host.seen()
        return was_killed

    async def _crash_postgres(self) -> bool:
        postgres = self._stage.postgres
        before = postgres.recoveries
        await postgres.crash_and_recover()
        return postgres.recoveries > before

    async def _hang_up(self) -> bool:
        self._courier.hang_ups += 4 * list(HangUp)
        before = self._courier.hung_up
        await comes_true(lambda: not self._courier.hang_ups)
        return await comes_true(lambda: self._courier.hung_up > before)

    async def _cut_the_database_off(self) -> bool:
        return min(replica.to_postgres.cut() for replica in self._stage.replicas) > 0

    async def _lose_a_commit(self) -> bool:
        """Until a buyer, whose hold was stored but who got an error, has had it by retrying."""
        relay = self._stage.other_than(self._stage.leader).to_postgres
        tally, recovered = self._shop.tally, "answers recovered by key"
        before = tally[recovered]
        for _ in range(100):
            relay.loses_next_commit = True
            if not await comes_true(lambda: not relay.loses_next_commit):
                break
            if await comes_true(lambda: tally[recovered] > before, 0.2):
                return True
        relay.loses_next_commit = False
        return False

    async def _freeze_the_leader(self) -> bool:
        """It wakes to a reply from the panel that its successor has long overtaken."""
        async with self._reply_held_back(garbage.reads_contents) as is_held:
            leader = self._stage.leader
            is_frozen = is_held and await self._freeze_under_a_lock(leader)
        if not is_frozen:
            return False
        leader.in_service = False
        try:
            successor = self._stage.other_than(leader)
            was_replaced = await comes_true(lambda: self._stage.leader is successor)
            if was_replaced:
                await self._host.seen()
        finally:
            leader.process.send_signal(signal.SIGCONT)
            leader.in_service = True
        return was_replaced

    async def _freeze_under_a_lock(self, replica: Replica) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                await asyncio.wait_for(replica.to_postgres.next_transaction(), 1)
            replica.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(0.05)  # for what it has already sent
            backends = list(replica.to_postgres.backend_pids)
            if await self._stage.postgres.fetch(_HOLDS_A_LOCATION, backends):
                return True
            replica.process.send_signal(signal.SIGCONT)
        return False

    async def _cut_the_panel_off(self) -> bool:
        with self._host.panel_in_trouble():
            for replica in self._stage.replicas:
                replica.to_panel.close()
            has_stopped = await self._sales_stop()
            for replica in self._stage.replicas:
                await replica.to_panel.open()
        return has_stopped

    async def _throttle(self) -> bool:
        with self._answering(garbage.too_many_requests) as spoilt:
            return await self._sales_stop() and bool(spoilt)

    async def _garble(self) -> bool:
        """First only the nodes' contents, which could pass for free room, and then everything."""
        with self._answering(garbage.spoiling_contents()) as spoilt:
            self._host.allow_false_sums()
            has_spoilt = await comes_true(lambda: len(spoilt) >= 2 * len(garbage.CONTENT_SPOILERS))
        with self._answering(garbage.spoiling_everything()) as spoilt:
            return await self._sales_stop() and has_spoilt and bool(spoilt)

    async def _stall(self) -> bool:
        """While the panel keeps a call waiting, every transaction that was open must end."""
        for kind in (garbage.is_poll, garbage.is_lookup, garbage.reads_contents):
            async with self._reply_held_back(kind) as is_held:
                if not is_held:
                    return False
                since = time.time()
                while still_open := await self._stage.postgres.fetch(_OPEN_SINCE, since):
                    if time.time() > since + TRANSACTION_SECONDS:
                        break
                complaint = f"a transaction waited for the panel, after {still_open}"
                self._findings.check(Promise.NO_CALL_UNDER_LOCK, not still_open, complaint)
        return True

    async def _sales_stop(self) -> bool:
        """The panel is of no use from now on: wait for buyers to be turned away."""
        sales, before = self._sales, self._sales.refused_as_stale
        sales.panel_lost_at = time.time()
        try:
            return await comes_true(lambda: sales.refused_as_stale >= before + 10)
        finally:
            sales.panel_lost_at = NEVER

    @contextmanager
    def _answering(self, spoil: garbage.Spoiler) -> Iterator[list[Call]]:
        spoilt = []

        def intercept(call: Call, reply: Reply) -> Reply | None:
            if instead := spoil(call, reply):
                spoilt.append(call)
            return instead

        with self._host.panel_in_trouble():
            self._host.writes.spoil_reads = intercept
            try:
                yield spoilt
            finally:
                self._host.writes.spoil_reads = None

    @asynccontextmanager
    async def _reply_held_back(self, is_wanted: Callable[[Call], bool]) -> AsyncIterator[bool]:
        arrived, released = threading.Event(), threading.Event()

        def hold_back(call: Call, reply: Reply) -> None:
            if is_wanted(call) and not arrived.is_set():
                arrived.set()
                released.wait()

        with self._answering(hold_back):
            try:
                yield await comes_true(arrived.is_set)
            finally:
                released.set()
