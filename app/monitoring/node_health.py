"""Alerts and findings about nodes that do not work: down, failing, or out of Roost's reach."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Database
from app.db.tables import node_checks, servers
from app.inventory.check_results import Verdict, read_checked_nodes
from app.monitoring.alert_kinds import ALERT_KINDS
from app.monitoring.doctor import Finding
from app.panel.wings import WingsClient
from app.placement.wording import count
from app.reservations.location_view import LocationView
from app.settings import Settings

Trouble = tuple[str, str, str | None, str, dict[str, Any]]  # the fields of a `Condition`


async def troubled_nodes(
    connection: AsyncConnection, views: Sequence[LocationView]
) -> list[Trouble]:
    failing = node_checks.c.verdict.in_([Verdict.DOWN, Verdict.SUSPECT])
    judged = await read_checked_nodes(connection, failing)
    found: list[Trouble] = [
        (
            "node_down",
            str(node.id),
            node.location_id,
            f"Node {node.name} is down, so nothing is sold on it. Its Wings: {node.problem}.",
            {"node_id": node.id},
        )
        for node in judged
        if node.verdict == Verdict.DOWN
    ]
    if suspects := [node for node in judged if node.verdict == Verdict.SUSPECT]:
        message = (
            f"No node answers Roost's checks ({suspects[0].problem}). The fault is likely in "
            "Roost's own network, so they are still being sold."
        )
        found.append(("node_checks_failing", "nodes", None, message, {}))
    return [*found, *_open_circuits(views)]


def _open_circuits(views: Sequence[LocationView]) -> Iterator[Trouble]:
    for view in views:
        fleet = view.fleet
        for column in fleet.failures.nonzero()[0]:
            if fleet.is_failing((node := fleet.nodes[column]).id):
                message = (
                    f"Node {node.mirrored.name} has failed to create "
                    f"{count(node.health.failure_count, 'server')}, so it is only a last resort."
                )
                data = {"node_id": node.id}
                yield "node_failing", str(node.id), view.location.id, message, data


async def examine_nodes(database: Database, settings: Settings) -> list[Finding]:
    """List the transfers, and the nodes whose Wings cannot be checked."""
    moving = select(servers.c.id, servers.c.moving_to).where(servers.c.moving_to.is_not(None))
    async with database.autocommit() as connection:
        nodes = {node.id: node for node in await read_checked_nodes(connection)}
        transfers = (await connection.execute(moving.order_by(servers.c.id))).all()
    found = [
        Finding(
            "transfer",
            "ok",
            f"Server {server_id} also counts on {nodes[node_id].name}, where it has ports.",
            "If it is not being transferred there, free them in the panel.",
            node_id,
        )
        for server_id, node_id in transfers
        if node_id in nodes
    ]
    if not settings.node_check_interval or not nodes:
        return found

    # These are tried now, since no server may have run yet to check them.
    unproven = [node for node in nodes.values() if node.verdict in (None, Verdict.SILENT)]
    urls = {node.id: node.wings_url for node in unproven if node.wings_url}
    problems = await WingsClient().check_all(urls, settings.node_check_interval)
    for node in unproven:
        if problem := problems.get(node.id, "the panel gives no address for it"):
            detail = f"{node.name} cannot be checked: {problem}. It is sold all the same."
            cure = f"Let Roost reach {node.wings_url or 'its Wings'}, so that it notices an outage."
            found.append(Finding("wings", "warning", detail, cure, node.id))
    if any(node.verdict == Verdict.SUSPECT for node in nodes.values()):
        found.append(
            Finding(
                "wings",
                "warning",
                "No node answers any more.",
                ALERT_KINDS["node_checks_failing"].advice,
            )
        )
    answering = sum(node.verdict == Verdict.UP for node in nodes.values())
    if answering := answering + sum(problem is None for problem in problems.values()):
        found.append(
            Finding("wings", "ok", f"It answers on {answering} of {count(len(nodes), 'node')}.")
        )
    return found
