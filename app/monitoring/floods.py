"""Gathering a flood of alerts into digests, so that people get one message and not a hundred.

Every alert is still raised, listed and recorded as an event. But once alerts of one type have been
raised or cleared more than `MOST_TOLD_SINGLY` times within `WINDOW`, those events are marked
`in_digest`, and notifications pass them over. An `alert.digest` event sums them up instead. It is
written at once if nobody has yet been told of that type. Otherwise it waits until the flood has
paused for several times its usual gap, and for `WINDOW` at most.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import alert_floods

MOST_TOLD_SINGLY = 4
WINDOW = timedelta(minutes=10)
SHORTEST_PAUSE = timedelta(seconds=10)
GAPS_IN_A_PAUSE = 4


@dataclass(frozen=True, slots=True)
class Flood:
    """The recent changes to the alerts of one type. Most are too few to be held back."""

    type: str
    began_at: datetime
    last_at: datetime
    goes_on: bool = False  # from the window before, so that it holds back from its start
    changes: int = 0
    # Held back for the next digest:
    raised: int = 0
    cleared: int = 0

    @property
    def held(self) -> int:
        return self.raised + self.cleared

    @property
    def is_holding(self) -> bool:
        return self.goes_on or self.changes > MOST_TOLD_SINGLY

    def is_over(self, now: datetime) -> bool:
        """Whether its window has passed. It has, too, if the clock was set back."""
        return not self.last_at <= now < self.began_at + WINDOW

    def has_paused(self, now: datetime) -> bool:
        gap = (self.last_at - self.began_at) / self.changes
        return now - self.last_at >= max(SHORTEST_PAUSE, GAPS_IN_A_PAUSE * gap)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What to do with one review's changes to the alerts of one type."""

    in_digest: bool  # rather than told singly
    digest: Flood | None  # to be written now
    remembered: Flood | None


def judge(flood: Flood, raised: int, cleared: int, now: datetime) -> Verdict:
    """Decide whether these changes are told singly, and whether a digest is due now."""
    if flood.is_over(now) and not flood.held:
        flood = Flood(flood.type, now, now)
    is_news, is_over = not (flood.changes or flood.goes_on), flood.is_over(now)
    if raised or cleared:
        flood = replace(flood, changes=flood.changes + raised + cleared, last_at=now)
    if not flood.is_holding:
        return Verdict(False, None, flood if flood.changes else None)
    flood = replace(flood, raised=flood.raised + raised, cleared=flood.cleared + cleared)
    if not flood.held or not (is_news or is_over or flood.has_paused(now)):
        return Verdict(True, None, flood)
    if is_over:
        return Verdict(True, flood, Flood(flood.type, now, now, goes_on=True))
    return Verdict(True, flood, replace(flood, raised=0, cleared=0))


async def judge_floods(
    connection: AsyncConnection, raised: Sequence[str], cleared: Sequence[str], now: datetime
) -> dict[str, Verdict]:
    """Judge one review, given the type of each alert that changed. Needs the alerts' lock."""
    stored = [Flood(**row._mapping) for row in await connection.execute(select(alert_floods))]
    floods = {name: Flood(name, now, now) for name in (*raised, *cleared)}
    floods |= {flood.type: flood for flood in stored}
    opened, closed = Counter(raised), Counter(cleared)
    verdicts = {name: judge(floods[name], opened[name], closed[name], now) for name in floods}
    remembered = [each.remembered for each in verdicts.values() if each.remembered]
    if set(remembered) != set(stored):
        await connection.execute(delete(alert_floods))
        if remembered:
            await connection.execute(insert(alert_floods), list(map(asdict, remembered)))
    return verdicts
