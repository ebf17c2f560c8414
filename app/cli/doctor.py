"""`roost doctor`."""

import asyncio
import json
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from app.cli.database import run_with_database
from app.cli.fleet import read_fleet
from app.cli.output import AsJson, printable
from app.db.engine import Database
from app.errors import SetupError
from app.monitoring.doctor import Finding, examine_fleet, examine_nodes, examine_panel
from app.monitoring.service_checks import examine_service
from app.settings import Settings


def doctor(
    public_url: Annotated[
        str | None,
        typer.Option(help="The panel as billing knows it, to check the gateway's routes."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the database, the panel, its key and the gateway, and say why a node does not sell."""
    settings = Settings.load()

    async def panel_findings() -> list[Finding]:
        try:
            return [finding async for finding in examine_panel(settings, public_url)]
        except SetupError as error:
            return [Finding("panel", "failed", str(error))]

    findings = asyncio.run(panel_findings())
    readable = all(each.status != "failed" for each in findings if each.check != "gateway")
    try:
        of_database, *others = run_with_database(
            settings, partial(_examine_stored, settings=settings, panel_answers=readable)
        )
        findings = [of_database, *findings, *others]
    except SetupError as error:
        findings.insert(0, Finding("database", "failed", str(error)))

    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": list(map(asdict, findings))}, indent=2))
    else:
        for each in findings:
            line = f"{each.status:8} {each.check:11} {each.detail} {each.cure or ''}"
            print(printable(line.rstrip()))
    raise typer.Exit(0 if healthy else 1)


async def _examine_stored(
    database: Database, settings: Settings, *, panel_answers: bool
) -> list[Finding]:
    """Check the database, whose finding comes first, and then the fleet that it mirrors."""
    findings = await examine_service(database, settings)
    if findings[0].status == "failed":
        return findings
    views, freshness, problem = await read_fleet(database, settings, may_read=panel_answers)
    if problem and panel_answers:
        findings.append(Finding("mirror", "failed", f"The last read failed. {problem}"))
    if freshness.stale:
        findings.append(Finding("mirror", "failed", "It is stale, so nothing is being sold."))
    if freshness.as_of:
        findings += examine_fleet(views)
        findings += await examine_nodes(database, settings=settings)
    return findings
