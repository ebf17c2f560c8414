"""The policy's versions in the database. Version 0 is the empty document."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Text, cast, func, insert, select, update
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


@dataclass(frozen=True)
class StoredPolicy:
    version: int
    document: dict[str, Any]  # as the host wrote it, with the dashboard's drains
    bindings: Bindings = field(default_factory=Bindings)

    @property
    def without_secrets(self) -> dict[str, Any]:
        """The document with plug-ins' settings left out, for whoever is no admin."""
        plugins = self.document.get("plugins")
        return self.document | ({"plugins": {name: {} for name in plugins}} if plugins else {})

    @cached_property
    def policy(self) -> Policy:
        policy = _parsed(_Source(repr(self.document), self.document))
        return policy.bound_to(self.bindings.locations, replaced_nodes(self.bindings.nodes))


@dataclass(frozen=True)
class _Source:
    text: str  # Unlike the document, it tells `1` from `true`, and can be hashed.
    document: Any = field(compare=False)


@lru_cache(maxsize=2)  # the policy in force, and the one that replaces it
def _parsed(source: _Source) -> Policy:
    """A change reads the policy at several steps, some of them with every location locked."""
    return Policy.model_validate(source.document)


async def parse_ahead(document: Any) -> Policy:
    """Like `valid_policy`, in a thread, since the largest policy takes over a second."""
    return await asyncio.to_thread(valid_policy, document)


def valid_policy(document: Any) -> Policy:
    try:
        return _parsed(_Source(repr(document), document))
    except ValidationError as error:
        reasons = reasons_by_field(error.errors())
        raise InvalidRequest({key or "policy": reason for key, reason in reasons.items()}) from None


def checked_policy(document: Any) -> Policy:
    """Judge a new policy whole, its plug-ins included."""
    policy = valid_policy(document)
    require_working_plugins(policy)
    return policy


_NEWEST = select(policies).order_by(policies.c.version.desc()).limit(1)
# Of the contents, since bindings change within a version, and a restore brings versions back.
_DIGEST = func.md5(
    func.concat(*(cast(policies.c[name], Text) for name in ("version", "document", "bindings")))
)
_EMPTY = StoredPolicy(0, {})
_last_read: dict[str, StoredPolicy] = {}  # one, by its digest


async def current_policy(connection: AsyncConnection) -> StoredPolicy:
    """Return the policy in force. It is parsed once and then shared, so never change it.

    Every location's view keeps the policy, which may have a table for each node of the fleet.
    """
    if (digest := await connection.scalar(_NEWEST.with_only_columns(_DIGEST))) is None:
        return _EMPTY
    if known := _last_read.get(digest):
        return known
    if (row := (await connection.execute(_NEWEST.add_columns(_DIGEST))).first()) is None:
        return _EMPTY
    stored = StoredPolicy(row.version, row.document, Bindings.model_validate(row.bindings))
    _last_read.clear()
    _last_read[row[-1]] = stored
    return stored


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
