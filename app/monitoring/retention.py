"""Deleting what is old. A live hold stays, and so does a fulfilled one while its server exists."""

from datetime import timedelta

import structlog
from sqlalchemy import delete, exists, func, select

from app.db.engine import Database, among, now
from app.db.tables import (
    dashboard_sessions,
    events,
    outbox,
    policies,
    refusals,
    reservations,
    servers,
    usage_samples,
)

HISTORY = timedelta(days=180)
POLICY_VERSIONS = 100
AT_ONCE = 2000

log = structlog.get_logger()


async def prune(database: Database) -> None:
    async with database.autocommit() as connection:
        at = await now(connection)
        cutoff = at - HISTORY
        # The feed numbers on from its newest event, so that one always stays.
        is_older = (
            events.c.position
            < select(func.max(events.c.position)).correlate(None).scalar_subquery()
        )
        newest_policy = select(func.max(policies.c.version)).correlate(None).scalar_subquery()
        for statement in (
            delete(events).where(events.c.reservation_id.is_(None), events.c.at < cutoff, is_older),
            delete(usage_samples).where(usage_samples.c.at < cutoff),
            delete(refusals).where(refusals.c.hour < cutoff),
            delete(policies).where(policies.c.version <= newest_policy - POLICY_VERSIONS),
            delete(dashboard_sessions).where(dashboard_sessions.c.expires_at < at),
        ):
            await connection.execute(statement)
        if lost := (
            await connection.execute(delete(outbox).where(outbox.c.gives_up_at < at))
        ).rowcount:
            log.error("Some events could not be delivered in three days.", count=lost)

    hold = reservations.c
    has_server = (hold.status == "fulfilled") & exists().where(servers.c.id == hold.server_id)
    is_over = ~(hold.status.in_(("pending", "confirmed")) | has_server) & (hold.updated_at < cutoff)
    old = select(hold.id).where(hold.created_at < cutoff, is_over).limit(AT_ONCE)
    while True:
        async with database.transaction() as connection:
            # The conditions are checked again on the row, since a late confirm may revive it.
            gone = delete(reservations).where(hold.id.in_(old.correlate(None)), is_over)
            ids = list(await connection.scalars(gone.returning(hold.id)))
            await connection.execute(
                delete(events).where(among(events.c.reservation_id, ids), is_older)
            )
        if len(ids) < AT_ONCE:
            return
