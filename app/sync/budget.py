"""The request budget: at most `PANEL_BUDGET` requests in any minute, whoever holds the lease.

Routine polls keep sales open, so a share is set aside for them. Of the rest, a quarter is kept for
re-reading nodes that have changed, because that is where a hold meets its server.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

import structlog
from sqlalchemy import delete, func, insert, select, update

from app.db.engine import CLOCK, Database
from app.db.tables import panel_requests, sync_lease
from app.panel.errors import Throttled
from app.settings import Settings
from app.sync.lease import Lease, LeaseLost

# A second over the minute, since a request reaches the panel a little after it is counted.
WINDOW_SECONDS = 61
RECHECK_SECONDS = 0.5
POLLS_AFTER_FIRST_READ = 3
WATCH_COST = 2  # requests: the node, and who has its unexplained ports

log = structlog.get_logger()


class Purpose(StrEnum):
    ROUTINE_POLL = "routine_poll"
    FRESH_POLL = "fresh_poll"
    FULL_READ = "full_read"
    REREAD = "reread"


class Budget:
    def __init__(self, database: Database, lease: Lease, settings: Settings) -> None:
        self.poll_cost = 2  # requests; each poll corrects it
        self.before_first_read = False  # Nothing is on sale yet, so nothing need be set aside.
        self._database, self._lease, self._settings = database, lease, settings
        self._turn = asyncio.Lock()

    @property
    def poll_interval(self) -> float:
        """`SYNC_INTERVAL`, stretched to fit half the budget, or more if sales would go stale."""
        wanted = min(self._interval_using(1 / 2), self._settings.max_staleness / 2)
        return max(self._settings.sync_interval, wanted, self._interval_using(3 / 4))

    @property
    def watch_interval(self) -> float:
        """Seconds between looks at transfers, so that they take an eighth of the budget at most."""
        return WINDOW_SECONDS * WATCH_COST / (self._settings.panel_budget / 8)

    def full_read_interval(self, cost: int) -> float:
        """`FULL_SYNC_INTERVAL`, stretched so that reads of this cost take half of what is spare."""
        return max(self._settings.full_sync_interval, WINDOW_SECONDS * cost / (self._spare / 2))

    def warn_if_too_small(self) -> None:
        if self.poll_interval >= self._settings.max_staleness > self._settings.sync_interval:
            log.warning(
                f"ROOST_PANEL_BUDGET allows a poll only every {self.poll_interval:.1f} "
                "seconds, so sales will stop between polls: raise it, or ROOST_MAX_STALENESS."
            )

    def gate(self, purpose: Purpose) -> "BudgetGate":
        return BudgetGate(self, purpose)

    async def admit(self, purpose: Purpose, patience: float) -> None:
        while (wait := await self._try_to_spend(purpose, patience)) is not None:
            await asyncio.sleep(wait)

    async def refund(self, purpose: Purpose) -> None:
        latest = select(func.max(panel_requests.c.id)).where(panel_requests.c.purpose == purpose)
        async with self._turn, self._database.transaction() as connection:
            await connection.execute(
                delete(panel_requests).where(panel_requests.c.id == latest.scalar_subquery())
            )

    async def pause(self, seconds: float) -> None:
        until = func.greatest(sync_lease.c.paused_until, CLOCK + timedelta(seconds=seconds))
        async with self._database.transaction() as connection:
            await connection.execute(update(sync_lease).values(paused_until=until))

    def _interval_using(self, share: float) -> float:
        """Seconds between polls, if they may use this share of the budget."""
        return WINDOW_SECONDS / max(1, int(self._settings.panel_budget * share) // self.poll_cost)

    @property
    def _spare(self) -> int:
        """The requests in a minute that are not set aside for routine polls."""
        budget = self._settings.panel_budget
        for_polls = math.ceil(round(WINDOW_SECONDS / self.poll_interval, 6)) * self.poll_cost
        return budget - min(for_polls, budget * 3 // 4)

    def _allows(self, purpose: Purpose, spent: Counter[str]) -> bool:
        """Whether one more request fits, given those of the last minute by purpose."""
        budget, spare = self._settings.panel_budget, self._spare
        if self.before_first_read:
            kept_for_polls = min(POLLS_AFTER_FIRST_READ * self.poll_cost, budget // 4)
            return spent.total() < budget - kept_for_polls
        if spent.total() >= budget:
            return False
        if purpose is Purpose.ROUTINE_POLL:
            return True
        # Full reads and fresh polls can wait. A first read may have taken more than their share,
        # but only the share counts against re-reads.
        share = spare * 3 // 4
        optional = min(spent[Purpose.FRESH_POLL] + spent[Purpose.FULL_READ], share)
        if optional + spent[Purpose.REREAD] >= spare:
            return False
        if purpose is Purpose.FRESH_POLL and spent[Purpose.FRESH_POLL] >= spare // 2:
            return False
        return purpose is Purpose.REREAD or optional < share

    async def _try_to_spend(self, purpose: Purpose, patience: float) -> float | None:
        """Count one request and return None, or return how long to wait before asking again."""
        async with self._turn, self._database.transaction() as connection:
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

    async def refund(self) -> None:
        await self.budget.refund(self.purpose)
