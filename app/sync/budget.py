"""The request budget: at most `PANEL_BUDGET` requests in any minute, whoever holds the lease.

Routine polls keep sales open, so a share is set aside for them. Of the rest, full reads may take
three quarters, which leaves room to re-read a node as soon as its new server appears.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import delete, func, insert, select, update

from app.db.engine import CLOCK, Database
from app.db.tables import panel_requests, sync_lease
from app.panel.errors import Throttled
from app.settings import Settings
from app.sync.lease import Lease, LeaseLost

# A second over the minute, since a request reaches the panel a little after it is counted.
WINDOW_SECONDS = 61
RECHECK_SECONDS = 0.5


class Purpose(StrEnum):
    ROUTINE_POLL = "routine_poll"
    FULL_READ = "full_read"
    ON_DEMAND = "on_demand"


class Budget:
    def __init__(self, database: Database, lease: Lease, settings: Settings) -> None:
        self.poll_cost = 2  # requests; the poller corrects it
        self._database, self._lease, self._settings = database, lease, settings
        self._turn = asyncio.Lock()

    @property
    def poll_interval(self) -> float:
        """`SYNC_INTERVAL`, stretched so that routine polls take half the budget at most."""
        polls = max(1, self._settings.panel_budget // 2 // self.poll_cost)
        return max(self._settings.sync_interval, WINDOW_SECONDS / polls)

    def full_read_interval(self, cost: int) -> float:
        """`FULL_SYNC_INTERVAL`, stretched so that reads of this cost take half of what is spare."""
        return max(self._settings.full_sync_interval, WINDOW_SECONDS * cost / (self._spare / 2))

    def gate(self, purpose: Purpose) -> "BudgetGate":
        return BudgetGate(self, purpose)

    async def admit(self, purpose: Purpose, patience: float) -> None:
        while (wait := await self._try_to_spend(purpose, patience)) is not None:
            await asyncio.sleep(wait)

    async def pause(self, seconds: float) -> None:
        until = func.greatest(sync_lease.c.paused_until, CLOCK + timedelta(seconds=seconds))
        async with self._database.autocommit() as connection:
            await connection.execute(update(sync_lease).values(paused_until=until))

    @property
    def _spare(self) -> int:
        budget = self._settings.panel_budget
        for_polls = math.ceil(WINDOW_SECONDS / self.poll_interval) * self.poll_cost
        return budget - min(for_polls, budget // 2)

    def _allows(self, purpose: Purpose, spent: Counter[str]) -> bool:
        if spent.total() >= self._settings.panel_budget:
            return False
        if purpose is Purpose.ROUTINE_POLL:
            return True
        if purpose is Purpose.FULL_READ and spent[purpose] >= self._spare * 3 // 4:
            return False
        return spent.total() - spent[Purpose.ROUTINE_POLL] < self._spare

    async def _try_to_spend(self, purpose: Purpose, patience: float) -> float | None:
        """Count one request and return None, or return how long to wait before asking again."""
        async with self._turn, self._database.autocommit() as connection:
            lease = select(self._lease.is_mine, CLOCK, sync_lease.c.paused_until)
            mine, now, paused_until = (await connection.execute(lease)).one()
            if not mine:
                raise LeaseLost
            if paused_until and (pause := float((paused_until - now).total_seconds())) > 0:
                if pause > patience:
                    raise Throttled(pause)
                return pause

            recent = panel_requests.c.at > now - timedelta(seconds=WINDOW_SECONDS)
            by_purpose = select(panel_requests.c.purpose, func.count()).group_by("purpose")
            spent = Counter(dict((await connection.execute(by_purpose.where(recent))).all()))
            if not self._allows(purpose, spent):
                return RECHECK_SECONDS
            forget = delete(panel_requests).where(~recent).cte("forget")
            await connection.execute(
                insert(panel_requests).values(at=now, purpose=purpose).add_cte(forget)
            )
            return None


@dataclass(frozen=True, slots=True)
class BudgetGate:
    budget: Budget
    purpose: Purpose

    async def admit(self, patience: float) -> None:
        await self.budget.admit(self.purpose, patience)

    async def pause(self, seconds: float) -> None:
        await self.budget.pause(seconds)
