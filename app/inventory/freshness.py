"""How old the mirror is, and what went wrong with the last reads."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import CLOCK
from app.db.outages import Cause, Outage
from app.db.prepared import Prepared, Record
from app.db.tables import panel_state
from app.errors import PanelUnavailable

CLOCK_TOLERANCE = timedelta(seconds=2)  # A smaller step of the clock is let pass.
FRESHNESS_COLUMNS = (CLOCK.label("now"), panel_state.c.polled_at, panel_state.c.full_read_at)


def is_ahead(past: datetime | None, now: datetime) -> bool:
    """Whether the clock has been set back to before this time, which then has no known age."""
    return past is not None and past > now + CLOCK_TOLERANCE


@dataclass(frozen=True, slots=True)
class Freshness:
    now: datetime  # the database's clock
    as_of: datetime | None  # when the last good poll began; None until one full read has ended
    stale: bool

    @classmethod
    def of(cls, row: "Record | PanelState", max_staleness: float) -> "Freshness":
        """Judge the panel's state, or any row that carries `FRESHNESS_COLUMNS`."""
        as_of = row.polled_at if row.full_read_at else None
        stale = (
            as_of is None
            or (row.now - as_of).total_seconds() > max_staleness
            or is_ahead(as_of, row.now)
        )
        return cls(row.now, as_of, stale)

    def require_fresh(self) -> None:
        if not self.stale:
            return
        if self.as_of is None:
            detail = "The panel has not been read yet."
        elif is_ahead(self.as_of, self.now):
            detail = "The database's clock was set back, and the panel has not been read since."
        else:
            age = (self.now - self.as_of).total_seconds()
            detail = (
                f"The panel was last read {age:.0f} seconds ago, which is too long ago to sell on."
            )
        raise PanelUnavailable(detail, retry_after=5)


@dataclass(frozen=True, slots=True)
class PanelState:
    now: datetime
    kind: str | None
    polled_at: datetime | None
    full_read_at: datetime | None
    full_read_failed_at: datetime | None
    poll_problem: str | None
    full_read_problem: str | None
    poll_wanted_at: datetime | None
    full_read_wanted_at: datetime | None
    is_pterodactyl_2: bool = False

    @property
    def problem(self) -> str | None:
        return self.poll_problem or self.full_read_problem


_STATE = Prepared(
    select(CLOCK, *(panel_state.c[name] for name in list(PanelState.__dataclass_fields__)[1:]))
)


async def read_panel_state(connection: AsyncConnection) -> PanelState:
    for row in await _STATE.fetch(connection):
        return PanelState(*row)
    raise Outage(Cause.RESTORING)  # Only a restore leaves the table empty.
