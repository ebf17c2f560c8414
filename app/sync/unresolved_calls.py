"""Settling the gateway's calls whose outcome is unknown, by reading their node."""

import asyncio

from sqlalchemy import select

from app.db.engine import CLOCK, Database
from app.db.tables import claims
from app.errors import Busy
from app.panel.client import PanelClient
from app.panel.errors import PanelError
from app.provisioning.calls import SettleCall
from app.reservations.claim_storage import read_claims
from app.reservations.writer import Writer
from app.sync.nodes import NodeReader

CHECK_SECONDS = 0.5
RETRY_SECONDS = 3

_claim, _now = claims.c, select(CLOCK).scalar_subquery()
# A create whose server is in the mirror needs no more time once its sender has died.
_IS_DUE = (_claim.settle_at <= _now) | (
    _claim.creates & _claim.server_id.is_not(None) & (_claim.awaited_until <= _now)
)


async def resolve_calls(
    database: Database, writer: Writer, reader: NodeReader, panel: PanelClient
) -> None:
    """End each call that is due, once a read has put whatever it did into the mirror."""
    while True:
        async with database.autocommit() as connection:
            due = await read_claims(connection, _IS_DUE)
        delay = CHECK_SECONDS
        for node_id in sorted({claim.node_id for claim in due}):
            try:
                if await reader.read(panel, node_id):
                    for claim in (claim for claim in due if claim.node_id == node_id):
                        await writer.submit(SettleCall(claim), [claim.location_id])
                    continue
            except (PanelError, Busy):
                pass  # The polls report it.
            delay = RETRY_SECONDS
        await asyncio.sleep(delay)
