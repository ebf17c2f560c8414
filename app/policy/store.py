"""The policy's versions in the database. Version 0 is the empty document."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import now
from app.db.tables import policies
from app.events.trail import Event, record
from app.placement.policy import Policy


@dataclass(frozen=True, slots=True)
class StoredPolicy:
    version: int
    document: dict[str, Any]  # only the keys that the host set

    @property
    def policy(self) -> Policy:
        return Policy.model_validate(self.document)


async def current_policy(connection: AsyncConnection) -> StoredPolicy:
    newest = select(policies.c.version, policies.c.document).order_by(policies.c.version.desc())
    row = (await connection.execute(newest.limit(1))).first()
    return StoredPolicy(*row) if row else StoredPolicy(0, {})


async def save_policy(
    connection: AsyncConnection, policy: Policy, *, after: StoredPolicy, actor: str
) -> StoredPolicy:
    stored = StoredPolicy(after.version + 1, policy.model_dump(mode="json", exclude_unset=True))
    at = await now(connection)
    await connection.execute(
        insert(policies).values(
            version=stored.version, document=stored.document, actor=actor, created_at=at
        )
    )
    await record(
        connection, [Event("policy.changed", at, actor, None, {"version": stored.version})]
    )
    return stored
