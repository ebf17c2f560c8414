"""The earlier versions of the policy."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import former_nodes, policies
from app.errors import PolicyVersionNotFound
from app.policy.bindings import Bindings
from app.policy.differences import Difference, differences
from app.policy.store import StoredPolicy

MOST_CHANGES = 2000  # that are listed for one version


@dataclass(frozen=True, slots=True)
class Version:
    version: int
    actor: str
    created_at: datetime
    changes: list[Difference] | None  # from the version before; None once that has been pruned


async def list_versions(
    connection: AsyncConnection, *, before: int | None, limit: int
) -> list[Version]:
    """Return the stored versions, newest first."""
    version, found = policies.c.version, []
    query = select(version, policies.c.actor, policies.c.created_at)
    if before is not None:
        query = query.where(version < before)
    rows = (await connection.execute(query.order_by(version.desc()).limit(limit + 1))).all()
    document = await _document(connection, rows[0].version) if rows else None
    for row, older in islice(pairwise([*rows, None]), limit):
        assert row is not None
        earlier = await _document(connection, older.version) if older else None
        if row.version == 1:
            earlier = {}
        changes = None
        if earlier is not None and document is not None:
            changes = list(islice(differences(earlier, document), MOST_CHANGES))
        found.append(Version(row.version, row.actor, row.created_at, changes))
        document = earlier
    return found


async def _document(connection: AsyncConnection, version: int) -> Any:
    """One at a time, since each may be a mebibyte. None if it has just been pruned."""
    return await connection.scalar(select(policies.c.document).where(policies.c.version == version))


async def read_version(connection: AsyncConnection, version: int) -> StoredPolicy:
    """Return one version. Version 0 is the empty policy that Roost starts with."""
    for row in await connection.execute(select(policies).where(policies.c.version == version)):
        return StoredPolicy(row.version, row.document, Bindings.model_validate(row.bindings))
    if version == 0:
        return StoredPolicy(0, {})
    raise PolicyVersionNotFound(f"Version {version} of the policy is not stored.")


async def nodes_gone_since(connection: AsyncConnection, version: int) -> dict[int, str]:
    """Return the UUID that each id had as a version was stored, for nodes that have since gone."""
    former = former_nodes.c
    stored_at = select(policies.c.created_at).where(policies.c.version == version).scalar_subquery()
    query = select(former.node_id, former.uuid).where(former.gone_at > stored_at)
    rows = await connection.execute(query.order_by(former.gone_at.desc()))
    return {node_id: uuid for node_id, uuid in rows if uuid}  # The first to go comes last.
