"""The policy's versions in the database. Version 0 is the empty document."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import ValidationError
from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import now
from app.db.tables import policies
from app.documents import reasons_by_field
from app.errors import InvalidRequest
from app.events.trail import Event, record
from app.placement.policy import Policy
from app.policy.plugins import require_working_plugins

MOST_KEYS_NAMED = 50  # in a change's event


@dataclass(frozen=True, slots=True)
class StoredPolicy:
    version: int
    document: dict[str, Any]  # as the host wrote it

    @property
    def policy(self) -> Policy:
        return Policy.model_validate(self.document)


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
    newest = select(policies.c.version, policies.c.document).order_by(policies.c.version.desc())
    row = (await connection.execute(newest.limit(1))).first()
    return StoredPolicy(*row) if row else StoredPolicy(0, {})


async def save_policy(
    connection: AsyncConnection, document: dict[str, Any], *, after: StoredPolicy, actor: str
) -> StoredPolicy:
    stored = StoredPolicy(after.version + 1, document)
    at = await now(connection)
    await connection.execute(
        insert(policies).values(
            version=stored.version, document=stored.document, actor=actor, created_at=at
        )
    )
    changed = list(islice(_differences(after.document, document), MOST_KEYS_NAMED))
    data = {"version": stored.version, "changed": changed}
    await record(connection, [Event("policy.changed", at, actor, None, data)])
    return stored


def _differences(before: Any, after: Any, path: str = "") -> Iterator[str]:
    """The dotted keys that differ. Not their values, since a plug-in's may be secret."""
    old: Any = {} if before is None else before
    new: Any = {} if after is None else after
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}, key=str):
            yield from _differences(old.get(key), new.get(key), f"{path}{key}.")
    elif old != new:
        yield path.removesuffix(".")
