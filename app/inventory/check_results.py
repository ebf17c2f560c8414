"""What the checks of each node's Wings have found, as every replica sees it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import node_checks, node_failures, nodes


class Verdict(StrEnum):
    SILENT = "silent"  # It has never answered, so Roost may simply have no way to it.
    UP = "up"
    DOWN = "down"
    SUSPECT = "suspect"  # It fails, but so does every other node.


class Check(NamedTuple):
    verdict: Verdict
    problem: str | None = None


class CheckedNode(NamedTuple):
    id: int
    uuid: str | None
    name: str
    location_id: str
    wings_url: str | None
    failed_creates: bool  # that the gateway saw, and that nothing has made good
    verdict: str | None  # None until its first check
    problem: str | None


_FAILED_CREATES = exists().where(node_failures.c.node_id == nodes.c.id, node_failures.c.witnessed)
_CHECKED = (
    select(nodes.c.id, nodes.c.uuid, nodes.c.name, nodes.c.location_id, nodes.c.wings_url)
    .add_columns(_FAILED_CREATES, node_checks.c.verdict, node_checks.c.problem)
    .outerjoin(node_checks)
    .where(nodes.c.location_id.is_not(None))
    .order_by(nodes.c.id)
)


async def read_checked_nodes(
    connection: AsyncConnection, *where: ColumnElement[bool]
) -> list[CheckedNode]:
    return [CheckedNode(*row) for row in await connection.execute(_CHECKED.where(*where))]


async def write_checks(connection: AsyncConnection, checks: Mapping[int, Check]) -> None:
    if not checks:
        return
    statement = insert(node_checks)
    latest = {name: statement.excluded[name] for name in Check._fields}
    await connection.execute(
        statement.on_conflict_do_update(index_elements=["node_id"], set_=latest),
        [{"node_id": node_id, **check._asdict()} for node_id, check in checks.items()],
    )
