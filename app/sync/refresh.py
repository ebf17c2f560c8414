"""Asking the panel's reader, on whichever replica it is, for a read that begins now."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime

from sqlalchemy import Column, update

from app.db.engine import CLOCK, Database
from app.db.tables import panel_state
from app.errors import PanelUnavailable
from app.inventory.freshness import PanelState, is_ahead, read_panel_state

POLL_PATIENCE = 9.7  # so that the reply is within ten seconds
FULL_READ_PATIENCE = 600
CHECK_SECONDS = 0.05


class RefreshRequests:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._checking = asyncio.Lock()
        self._last_check: tuple[float, PanelState] | None = None

    async def poll(self) -> None:
        """Return once a poll that began after this call has been applied."""
        await self._ask(
            panel_state.c.poll_wanted_at,
            lambda state, asked: bool(state.full_read_at) and _since(state.polled_at, asked, state),
            POLL_PATIENCE,
        )

    async def full_read(self) -> None:
        """Return once a full read that began after this call has been applied."""

        def applied(state: PanelState, asked: datetime) -> bool:
            if _since(state.full_read_at, asked, state):
                return True
            if _since(state.full_read_failed_at, asked, state):
                raise PanelUnavailable(state.full_read_problem or "The read failed.", retry_after=5)
            return False

        await self._ask(panel_state.c.full_read_wanted_at, applied, FULL_READ_PATIENCE)

    async def _ask(
        self,
        wanted_at: Column[datetime],
        answered: Callable[[PanelState, datetime], bool],
        patience: float,
    ) -> None:
        deadline = time.monotonic() + patience
        asked = await self._record(wanted_at)
        while time.monotonic() < deadline:
            await asyncio.sleep(CHECK_SECONDS)
            state = await self._state()
            if answered(state, asked):
                return
            if is_ahead(asked, state.now):
                asked = await self._record(wanted_at)
        raise PanelUnavailable("The panel could not be read in time.", retry_after=5)

    async def _record(self, wanted_at: Column[datetime]) -> datetime:
        ask = update(panel_state).values({wanted_at: CLOCK}).returning(wanted_at)
        async with self._database.transaction() as connection:
            return (await connection.execute(ask)).scalar_one()

    async def _state(self) -> PanelState:
        """However many callers wait, the database is asked once in each `CHECK_SECONDS`."""
        async with self._checking:
            if self._last_check is None or time.monotonic() - self._last_check[0] >= CHECK_SECONDS:
                async with self._database.autocommit() as connection:
                    self._last_check = time.monotonic(), await read_panel_state(connection)
            return self._last_check[1]


def poll_is_awaited(state: PanelState) -> bool:
    asked = state.poll_wanted_at
    return asked is not None and not _since(state.polled_at, asked, state)


def _since(moment: datetime | None, asked: datetime, state: PanelState) -> bool:
    return moment is not None and asked <= moment <= state.now
