"""Settling the gateway's calls whose outcome is unknown, by reading their node."""

import asyncio

from sqlalchemy import select

from app.db.engine import CLOCK, Database
from app.db.tables import reservations
from app.errors import Busy
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.provisioning.in_flight import Conclude
from app.reservations import storage
from app.reservations.writer import Writer
from app.sync.nodes import NodeReader

CHECK_SECONDS = 0.5
RETRY_SECONDS = 3


async def resolve_calls(
    database: Database, writer: Writer, reader: NodeReader, panel: PanelClient
) -> None:
    """If the server is there, the read fulfils the hold. If the hold is still live, it is not."""
    is_due = reservations.c.settle_at <= select(CLOCK).scalar_subquery()
    while True:
        async with database.snapshot() as connection:
            due = await storage.read(connection, is_due)
        rest = CHECK_SECONDS
        for node_id in sorted({hold.node_id for hold in due}):
            try:
                if await reader.read(panel, node_id):
                    for hold in (hold for hold in due if hold.node_id == node_id):
                        await writer.submit(Conclude(hold), [hold.location_id])
                    continue
            except (PanelError, Busy):
                pass  # The polls report it.
            rest = RETRY_SECONDS
        await asyncio.sleep(rest)
