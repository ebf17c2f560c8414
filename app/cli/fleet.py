"""`roost doctor` and `roost capacity`."""

import asyncio
import json
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer
from sqlalchemy import select

from app.cli.database import run_with_database
from app.cli.output import AsJson, print_table, printable, show_progress
from app.db.engine import CLOCK, Database
from app.db.tables import sync_lease
from app.errors import SetupError
from app.inventory.freshness import Freshness, read_panel_state
from app.monitoring.doctor import Finding, examine_fleet, examine_panel
from app.monitoring.node_health import examine_nodes
from app.monitoring.service_checks import examine_service
from app.placement.for_sale import NodeForSale, for_sale
from app.placement.sizes import RESOURCES
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer
from app.settings import Settings
from app.sync.leader import sync_once
from app.sync.panel_identity import require_own_panel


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
            print(
                printable(
                    f"{each.status:8} {each.check:11} {each.detail} {each.cure or ''}".rstrip()
                )
            )
    raise typer.Exit(0 if healthy else 1)


async def _examine_stored(
    database: Database, settings: Settings, *, panel_answers: bool
) -> list[Finding]:
    findings = await examine_service(database, settings)
    if findings[0].status == "failed":
        return findings
    views, freshness, problem = await _read_fleet(database, settings, may_read=panel_answers)
    if problem and panel_answers:
        findings.append(Finding("mirror", "failed", f"The last read failed. {problem}"))
    if freshness.stale:
        findings.append(Finding("mirror", "failed", "It is stale, so nothing is being sold."))
    if freshness.as_of:
        findings += examine_fleet(views)
        findings += await examine_nodes(database, settings=settings)
    return findings


def capacity(as_json: AsJson = False) -> None:
    """Print each node's limits, and what is taken of them."""
    settings = Settings.load()
    has_panel = bool(settings.panel_url and settings.panel_key)
    views, freshness, problem = current_fleet(settings, may_read=has_panel)
    if freshness.as_of is None:
        raise SetupError(problem or "The panel has not been read yet: `roost sync` reads it.")
    if problem:
        typer.echo(f"roost: {problem}", err=True)
    if as_json:
        from app.api import admin_replies as admin  # the same shape as the API's

        locations = [admin.LocationNodes.at(v, freshness).model_dump(mode="json") for v in views]
        print(json.dumps({"locations": locations, "stale": freshness.stale}, indent=2))
        return
    print_table(
        [
            "Location",
            "Id",
            "Node",
            "Memory MiB",
            "CPU %",
            "Disk MiB",
            "Servers",
            "Holds",
            "Ports",
            "Not selling",
        ],
        [
            (view.location.name, *_row(offer))
            for view in views
            for offer in for_sale(view.fleet).nodes.values()
        ],
    )
    age = "STALE: last read" if freshness.stale else "Read"
    print(f"\nTaken by servers and holds / limit. {age} at {freshness.as_of:%F %T} UTC.")


def _row(offer: NodeForSale) -> list[object]:
    node = offer.node
    taken = (
        f"{getattr(node.committed, name)} / {'unchecked' if limit is None else limit}"
        for name, limit in zip(RESOURCES, node.limit, strict=True)
    )
    counts = node.mirrored.server_count, node.hold_count, f"{node.ports.free_count} free"
    return [node.id, node.mirrored.name, *taken, *counts, ", ".join(offer.stops)]


def current_fleet(
    settings: Settings, *, may_read: bool
) -> tuple[list[LocationView], Freshness, str | None]:
    """The mirror, read afresh unless a server is keeping it current, and why a read failed."""
    return run_with_database(settings, partial(_read_fleet, settings=settings, may_read=may_read))


async def _read_fleet(
    database: Database, settings: Settings, *, may_read: bool
) -> tuple[list[LocationView], Freshness, str | None]:
    views = ViewCache(database, settings.max_staleness)
    async with database.autocommit() as connection:
        served = await connection.scalar(select(sync_lease.c.expires_at > CLOCK))
        problem = (await read_panel_state(connection)).problem
    if may_read and (not served or (await views.all())[1].stale):
        try:
            await require_own_panel(database, settings)
            await sync_once(database, Writer(database, views), settings, progress=show_progress)
            problem = None
        except SetupError as error:
            problem = str(error)
    return *await views.all(), problem
