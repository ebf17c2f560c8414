"""Finding the nodes that are unreadable, down or failing, each of which gets an alert."""

from collections.abc import Iterator, Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import node_checks, nodes
from app.inventory.check_results import Verdict, read_checked_nodes
from app.inventory.rows import read_nodes
from app.monitoring.alert_kinds import Condition
from app.placement.wording import count
from app.reservations.location_view import LocationView


async def troubled_nodes(
    connection: AsyncConnection, views: Sequence[LocationView]
) -> list[Condition]:
    return [*await _unreadable(connection, views), *await _down(connection), *_failing(views)]


async def _unreadable(
    connection: AsyncConnection, views: Sequence[LocationView]
) -> list[Condition]:
    stale = {node.id for view in views for node in view.fleet if node.stale}
    in_doubt = nodes.c.problem.is_not(None) | nodes.c.unreconciled_since.is_not(None)
    return [
        Condition(
            "node_unreadable",
            str(row.id),
            row.location_id,
            f"Nothing is sold on node {row.name or row.id}: {row.problem or 'it is out of date'}",
            {"node_id": row.id},
        )
        for row in (await read_nodes(connection, in_doubt)).values()
        if row.problem or row.id in stale
    ]


async def _down(connection: AsyncConnection) -> list[Condition]:
    failing = node_checks.c.verdict.in_([Verdict.DOWN, Verdict.SUSPECT])
    judged = await read_checked_nodes(connection, failing)
    found = [
        Condition(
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
        found.append(Condition("node_checks_failing", "nodes", None, message))
    return found


def _failing(views: Sequence[LocationView]) -> Iterator[Condition]:
    for view in views:
        fleet = view.fleet
        for column in fleet.failures.nonzero()[0]:
            if fleet.is_failing((node := fleet.nodes[column]).id):
                message = (
                    f"Node {node.mirrored.name} has failed to create "
                    f"{count(node.health.failure_count, 'server')}, so it is only a last resort."
                )
                data = {"node_id": node.id}
                yield Condition("node_failing", str(node.id), view.location.id, message, data)
