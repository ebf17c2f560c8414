"""What keeps Roost from selling, or a job from running: for `/readyz`, the metrics and `doctor`.

The database is probed, since one that answers reads may still refuse a sale. Some failures show
only in real work, such as a lock that is never released, so a process also counts those that it
has lately met. What a process alone knows, it stores for as long as it lasts. So it does not
matter which worker is asked, and `doctor` can tell too.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import asyncpg
from sqlalchemy import delete, insert, select

from app.background import JobRunner
from app.db.engine import CLOCK, Database, require_whole_schema
from app.db.outages import Cause, Outage
from app.db.prepared import driver_of
from app.db.shared_reads import SharedReads
from app.db.tables import process_problems
from app.errors import Busy
from app.inventory.freshness import Freshness, PanelState, read_panel_state

JOB_FAILING, PANEL_STALE = "job_failing", "panel_stale"
CAUSES = (*Cause, PANEL_STALE, JOB_FAILING)
PROBE_SECONDS = 4  # less than a load balancer or Prometheus is likely to wait
SHARE_SECONDS = 1
SHARED_FOR = timedelta(seconds=10)  # after which a problem is taken to have died with its process

# It changes nothing, but is refused wherever a write would be.
_TRY_TO_WRITE = "UPDATE panel_state SET kind = kind WHERE false"
# A small write may fit into a page that a table already has. This needs a new file, of 140 kB.
_TRY_THE_DISK = "SET LOCAL work_mem = '64kB'; SELECT count(*) FROM generate_series(1, 10000)"


class Problem(NamedTuple):
    cause: str
    detail: str  # It names no host and quotes nothing, so anybody may see it.
    job: str | None = None


@dataclass(frozen=True, slots=True)
class Report:
    outage: Outage | None  # why nothing at all can be stored
    problems: list[Problem]  # with that one first
    panel: PanelState | None = None


class Health:
    def __init__(self, database: Database, max_staleness: float) -> None:
        self.jobs = JobRunner()
        self._database, self._max_staleness = database, max_staleness
        self._probes = SharedReads(self._probe)  # so that callers with no key take one connection
        self._process = secrets.token_hex(8)
        self._has_shared = False

    async def report(self) -> Report:
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                found = await self._probes.get(None)
        except (TimeoutError, Busy):
            found = Report(Outage(Cause.SLOW), [])
        except Outage as error:
            found = Report(error, [])
        outage = found.outage
        if not outage and Cause.DISK_FULL in self._database.recent_failures():
            outage = Outage(Cause.DISK_FULL)
        problems = [_problem(outage.cause)] if outage else []
        problems += [*self._own_problems(), *found.problems]
        distinct = {(problem.cause, problem.job): problem for problem in problems}
        return Report(outage, list(distinct.values()), found.panel)

    async def share(self) -> None:
        """Store this process's own problems. While it has none, this costs nothing."""
        if not (problems := self._own_problems()) and not self._has_shared:
            return
        column = process_problems.c
        outdated = (column.process == self._process) | (column.seen_at < CLOCK - SHARED_FOR)
        with suppress(Outage):  # Then everybody's own probe fails too.
            async with self._database.transaction() as connection:
                await connection.execute(delete(process_problems).where(outdated))
                for number, problem in enumerate(problems):
                    row = {"process": self._process, "number": number, **problem._asdict()}
                    await connection.execute(insert(process_problems).values(**row, seen_at=CLOCK))
            self._has_shared = bool(problems)

    def _own_problems(self) -> list[Problem]:
        return [
            *map(_problem, self._database.recent_failures()),
            *(
                Problem(JOB_FAILING, f"The job `{name}` {trouble}: see Roost's log.", name)
                for name, trouble in self.jobs.troubles().items()
                if trouble
            ),
        ]

    async def _probe(self, _: None) -> Report:
        column = process_problems.c
        shared = select(column.cause, column.detail, column.job).where(
            column.process != self._process,
            column.seen_at.between(CLOCK - SHARED_FOR, CLOCK + SHARED_FOR),
        )
        async with self._database.autocommit() as connection:
            await require_whole_schema(connection)
            panel = await read_panel_state(connection)
            problems = [Problem(*row) for row in await connection.execute(shared)]
        if Freshness.of(panel, self._max_staleness).stale:
            detail = "The panel has not been read lately, so nothing new is sold."
            problems.insert(0, Problem(PANEL_STALE, detail))
        try:
            async with self._database.autocommit() as connection:
                with suppress(asyncpg.ConfigurationLimitExceededError):  # a tiny temp_file_limit
                    await driver_of(connection).execute(f"{_TRY_TO_WRITE}; {_TRY_THE_DISK}")
        except Outage as outage:
            return Report(outage, problems, panel)
        return Report(None, problems, panel)


def _problem(cause: Cause) -> Problem:
    return Problem(cause, Outage(cause).diagnosis)
