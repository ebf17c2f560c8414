"""Telling whether the panel in the settings is the one that the database mirrors.

A live and a staging Roost can end up on one database, for example as one user with no
ROOST_DATABASE_URL. The newcomer must find that out before it serves, changes anything or takes the
lease, so these checks only read.

A panel is known by its nodes' UUIDs. The database also keeps the address at which it last
answered, which is all that there is to go by while it is down.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select, text

from app.db.engine import Database
from app.db.tables import nodes
from app.errors import SetupError
from app.panel.client import PanelClient
from app.panel.errors import PanelError, TimedOut
from app.panel.transport import Transport, Unmetered, open_http
from app.settings import Settings

# For a check that is skipped if the panel is down, so that an outage hardly delays anything.
BRIEF_SECONDS = 2


class AnotherPanelsDatabase(SetupError):
    def __init__(self, mirrored_url: str | None) -> None:
        place = f", last read at {mirrored_url}" if mirrored_url else ""
        super().__init__(
            f"The database belongs to another panel than the one at ROOST_PANEL_URL{place}: "
            "correct that address, give this Roost its own ROOST_DATA_DIR or ROOST_DATABASE_URL, "
            "or, if the old panel has been replaced, run `roost sync --adopt`."
        )


@dataclass(frozen=True, slots=True)
class MirroredPanel:
    url: str | None  # None until a release that records it has read the panel
    node_uuids: frozenset[str]

    def was_elsewhere(self, settings: Settings) -> bool:
        """Whether a panel is mirrored, and its address is not the one in the settings."""
        return bool(self.node_uuids) and self.url not in (None, settings.panel_url)

    async def verify(self, settings: Settings, seconds: float | None = None) -> None:
        """Ask the panel. Raises `AnotherPanelsDatabase`, or a `PanelError` if it does not say."""
        if not self.node_uuids:
            return
        try:
            async with asyncio.timeout(seconds), open_http(settings) as http:
                listing = await PanelClient(Transport(http, Unmetered())).nodes()
        except TimeoutError:
            raise TimedOut("The panel did not answer in time.") from None
        seen = {report.node.uuid for report in listing.reports if report.node}
        # No nodes at the old address means that they were deleted. At a new one, it proves nothing.
        if not seen & self.node_uuids and (any(seen) or self.was_elsewhere(settings)):
            raise AnotherPanelsDatabase(self.url)


async def mirrored_panel(database: Database) -> MirroredPanel:
    """Read which panel is mirrored. It works on any release's schema, as it precedes migration."""
    async with database.autocommit() as connection:
        if not await connection.scalar(text("SELECT to_regclass('panel_state') IS NOT NULL")):
            return MirroredPanel(None, frozenset())
        url = await connection.scalar(text("SELECT to_jsonb(s)->>'panel_url' FROM panel_state s"))
        uuids = await connection.scalars(select(nodes.c.uuid).where(nodes.c.uuid != ""))
    return MirroredPanel(url, frozenset(uuids))


async def require_own_panel(database: Database, settings: Settings) -> None:
    """Raise `SetupError` unless a new address answers, and proves to be the mirrored panel."""
    mirrored = await mirrored_panel(database)
    if mirrored.url != settings.panel_url:
        try:
            await mirrored.verify(settings)
        except PanelError as error:
            raise SetupError(str(error)) from None


async def refuse_another_panels_database(database: Database, settings: Settings) -> None:
    """Like `require_own_panel`, but lets a command go on if the panel is unset or is down."""
    if settings.has_panel:
        mirrored = await mirrored_panel(database)
        if mirrored.url != settings.panel_url:
            with suppress(PanelError):
                await mirrored.verify(settings, BRIEF_SECONDS)
