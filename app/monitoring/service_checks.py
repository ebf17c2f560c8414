"""What `roost doctor` can tell of the database, and of the processes that serve from it."""

from sqlalchemy import select

from app.db.engine import CLOCK, Database
from app.db.tables import failing_receivers, sync_lease
from app.monitoring.doctor import Finding
from app.monitoring.health import PANEL_STALE, Health
from app.settings import Settings


async def examine_service(database: Database, settings: Settings) -> list[Finding]:
    """The database's finding is first. Call it before a read, which would hide a stale mirror."""
    report = await Health(database, settings.max_staleness).report()
    if report.outage:
        return [Finding("database", "failed", report.outage.diagnosis)]
    findings = [Finding("database", "ok", "It takes writes, and its schema is current.")]
    findings += [
        Finding("job" if problem.job else "database", "failed", problem.detail)
        for problem in report.problems
        if problem.cause != PANEL_STALE
    ]
    is_stale = any(problem.cause == PANEL_STALE for problem in report.problems)
    served = select((sync_lease.c.expires_at > CLOCK) & ~sync_lease.c.one_off)
    async with database.autocommit() as connection:
        is_served = await connection.scalar(served)
    if not is_served:
        detail = "No `roost serve` is reading the panel, so nothing will be sold."
        findings.append(Finding("service", "warning", detail, "Start one, or see its log."))
    elif is_stale and report.panel and (report.panel.full_read_at or report.panel.problem):
        detail = "The running Roost has not read the panel lately, so it was selling nothing."
        findings.append(
            Finding("service", "failed", detail, report.panel.problem or "See its log.")
        )
    else:
        findings.append(Finding("service", "ok", "A `roost serve` is reading the panel."))
    return findings + await _failing_receivers(database, settings)


async def _failing_receivers(database: Database, settings: Settings) -> list[Finding]:
    from app.events.channels import channels  # Apprise is slow to import.

    async with channels(settings) as found, database.autocommit() as connection:
        labels = {channel.name: channel.label for channel in found}
        rows = await connection.execute(select(failing_receivers))
    cure = "Mend it, and check it with `roost notify test`."
    return [
        Finding("receiver", "warning", f"{labels[row.channel]}: {row.problem}", cure)
        for row in rows
        if row.channel in labels
    ]
