"""The earlier versions of the policy."""

from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.tables import former_nodes, policies
from app.errors import PolicyVersionNotFound
from app.policy.bindings import Bindings
from app.policy.differences import Difference, differences
from app.policy.store import StoredPolicy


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
    query = select(policies).order_by(policies.c.version.desc()).limit(limit + 1)
    if before is not None:
        query = query.where(policies.c.version < before)
    found = []
    for row, older in pairwise([*await connection.execute(query), None]):
        assert row is not None
        earlier = older.document if older else {} if row.version == 1 else None
        changes = None if earlier is None else list(differences(earlier, row.document))
        found.append(Version(row.version, row.actor, row.created_at, changes))
    return found[:limit]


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
