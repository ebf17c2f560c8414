"""Whether the panel is Pelican, which reads a `deploy` differently."""

import time

from app.db.engine import Database
from app.inventory.freshness import read_panel_state
from app.panel.records import PanelKind

REMEMBERED_SECONDS = 10


class KindCache:
    """Remembers the mirror's word for a few seconds, to spare each order a statement."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._kind: str | None = None
        self._until = 0.0

    async def is_pelican(self) -> bool:
        if self._kind is None or time.monotonic() > self._until:
            async with self._database.autocommit() as connection:
                self._kind = (await read_panel_state(connection)).kind
            self._until = time.monotonic() + REMEMBERED_SECONDS
        return self._kind == PanelKind.PELICAN
