"""Deleting what is old. Live holds and shortfalls stay, and sales while their servers exist."""

from datetime import UTC, datetime, timedelta

import structlog
from sqlalchemy import any_, delete, func, select

from app.db.engine import CLOCK, Database, among, now
from app.db.tables import (
    dashboard_sessions,
    events,
    gone_servers,
    hourly_holds,
    locations,
    move_plans,
    outbox,
    plan_refusals,
    policies,
    refusals,
    refused_upgrades,
    reservations,
    sold_out_periods,
    usage_samples,
)
from app.events.feed import LAST_POSITION, Feed
from app.inventory.health import forget_old_health
from app.inventory.locations import trim_journal
from app.reservations.idempotency import forget_old_receipts
from app.reservations.model import Kind, Status
from app.reservations.refused_upgrades import REFUSED_UPGRADES_KEPT

LONGEST_READ = timedelta(hours=1)
HISTORY = timedelta(days=180)
POLICY_VERSIONS = 100
BATCH_SIZE = 2000

# The feed numbers on from its newest event, so that one always stays.
_IS_NOT_NEWEST = events.c.position < LAST_POSITION.correlate(None).scalar_subquery()

log = structlog.get_logger()


async def tidy(database: Database) -> None:
    """Delete the short-lived rows that pile up within minutes."""
    await Feed(database).number_new_events()  # so that a reader never meets a long backlog
    async with database.autocommit() as connection:
        await trim_journal(connection)
        await forget_old_receipts(connection)
        await forget_old_health(connection)
        await connection.execute(
            delete(gone_servers).where(gone_servers.c.at < CLOCK - LONGEST_READ)
        )


async def prune(database: Database) -> None:
    """Delete the history that is past its retention, and give up on old deliveries."""
    async with database.transaction() as connection:
        at = await now(connection)
        cutoff = at - HISTORY
        newest_policy = select(func.max(policies.c.version)).correlate(None).scalar_subquery()
        # Samples are indexed by location first.
        anywhere = usage_samples.c.location_id == any_(
            func.array(select(locations.c.id).scalar_subquery())
        )
        for statement in (
            delete(events).where(
                events.c.reservation_id.is_(None), events.c.at < cutoff, _IS_NOT_NEWEST
            ),
            delete(usage_samples).where(anywhere, usage_samples.c.at < cutoff),
            delete(hourly_holds).where(hourly_holds.c.hour < cutoff),
            delete(refusals).where(refusals.c.hour < cutoff),
            delete(plan_refusals).where(plan_refusals.c.hour < cutoff),
            delete(sold_out_periods).where(sold_out_periods.c.ended_at < cutoff),
            delete(move_plans).where(move_plans.c.ended_at < cutoff),
            delete(refused_upgrades).where(refused_upgrades.c.at < at - REFUSED_UPGRADES_KEPT),
            delete(policies).where(policies.c.version <= newest_policy - POLICY_VERSIONS),
            delete(dashboard_sessions).where(dashboard_sessions.c.expires_at < at),
        ):
            await connection.execute(statement)
        undelivered = await connection.execute(delete(outbox).where(outbox.c.gives_up_at < at))
    if undelivered.rowcount:
        log.error("Some events could not be delivered in three days.", count=undelivered.rowcount)

    start: datetime | None = datetime.min.replace(tzinfo=UTC)
    while start:
        start = await _prune_reservations(database, start, cutoff)


async def _prune_reservations(
    database: Database, start: datetime, cutoff: datetime
) -> datetime | None:
    """Delete the oldest of those made between these times. Returns where to go on, if anywhere."""
    hold = reservations.c
    is_sale = (hold.status == Status.FULFILLED) | (hold.kind == Kind.CREATE)
    has_server = is_sale & hold.server_id.is_not(None) & ~hold.server_gone
    is_open = hold.status.in_(
        (Status.WAITING, Status.PENDING, Status.CONFIRMED)
    ) | hold.shortfall.is_not(None)
    is_over = ~(is_open | has_server) & (hold.updated_at < cutoff)
    oldest = (
        select(hold.id, hold.created_at)
        .where(hold.created_at >= start, hold.created_at < cutoff, is_over)
        .order_by(hold.created_at)
        .limit(BATCH_SIZE)
        .with_for_update(skip_locked=True)  # A late confirm may be reviving one.
    )
    async with database.transaction() as connection:
        rows = (await connection.execute(oldest)).all()
        ids = [row.id for row in rows]
        await connection.execute(delete(reservations).where(among(hold.id, ids)))
        await connection.execute(
            delete(events).where(among(events.c.reservation_id, ids), _IS_NOT_NEWEST)
        )
    return rows[-1].created_at if len(rows) == BATCH_SIZE else None
