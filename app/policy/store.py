"""The policy's versions in the database. Version 0 is the empty document."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic import ValidationError
from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import now
from app.db.tables import policies
from app.documents import reasons_by_field
from app.errors import InvalidRequest
from app.events.feed import Event, record
from app.placement.policy import Policy
from app.policy.bindings import Bindings, replaced_nodes
from app.policy.differences import differences
from app.policy.plugins import require_working_plugins

MOST_KEYS_NAMED = 50  # in a change's event


@dataclass(frozen=True, slots=True)
class StoredPolicy:
    version: int
    document: dict[str, Any]  # as the host wrote it, with the dashboard's drains
    bindings: Bindings = field(default_factory=Bindings)

    @property
    def policy(self) -> Policy:
        policy = Policy.model_validate(self.document)
        return policy.bound_to(self.bindings.locations, replaced_nodes(self.bindings.nodes))


def checked_policy(document: Any) -> Policy:
    """Judge a new policy whole, its plug-ins included."""
    try:
        policy = Policy.model_validate(document)
    except ValidationError as error:
        reasons = reasons_by_field(error.errors())
        raise InvalidRequest({key or "policy": reason for key, reason in reasons.items()}) from None
    require_working_plugins(policy)
    return policy


async def current_policy(connection: AsyncConnection) -> StoredPolicy:
    newest = select(policies).order_by(policies.c.version.desc()).limit(1)
    if row := (await connection.execute(newest)).first():
        return StoredPolicy(row.version, row.document, Bindings.model_validate(row.bindings))
    return StoredPolicy(0, {})


async def save_policy(
    connection: AsyncConnection, stored: StoredPolicy, *, after: StoredPolicy, actor: str
) -> None:
    at = await now(connection)
    await connection.execute(
        insert(policies).values(
            version=stored.version,
            document=stored.document,
            bindings=stored.bindings.model_dump(mode="json"),
            actor=actor,
            created_at=at,
        )
    )
    # Not their values, since a plug-in's may be secret.
    keys = (difference.key for difference in differences(after.document, stored.document))
    data = {"version": stored.version, "changed": list(islice(keys, MOST_KEYS_NAMED))}
    await record(connection, [Event("policy.changed", at, actor, None, data)])


async def save_bindings(connection: AsyncConnection, version: int, bindings: Bindings) -> None:
    this = policies.c.version == version
    await connection.execute(
        update(policies).where(this).values(bindings=bindings.model_dump(mode="json"))
    )
