"""Changing the policy, or seeing what a change would do."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import among
from app.db.tables import nodes
from app.errors import PolicyChanged
from app.inventory.change import MirrorChange
from app.inventory.comparison import compare_tags
from app.inventory.freshness import read_panel_state
from app.inventory.locations import namings
from app.inventory.rows import read_nodes
from app.panel.records import PanelKind
from app.policy.bindings import Bindings, NodeBinding
from app.policy.differences import Difference, differences
from app.policy.plugins import require_working_plugins
from app.policy.replacement import succeeding
from app.policy.store import StoredPolicy, current_policy, parse_ahead, save_policy
from app.policy.versions import nodes_gone_since, read_version
from app.reconcile.apply import apply_change, mirror_transaction
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, oldest_first
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Transaction, Writer

# Makes the next version of the policy from the current one.
Change = Callable[[AsyncConnection, StoredPolicy], Awaitable[StoredPolicy]]


@dataclass(frozen=True, slots=True)
class Replace:
    document: Any

    async def __call__(self, connection: AsyncConnection, current: StoredPolicy) -> StoredPolicy:
        policy = await parse_ahead(self.document)
        require_working_plugins(policy)
        names = await namings(connection)
        return await asyncio.to_thread(succeeding, current, self.document or {}, policy, names)


@dataclass(frozen=True, slots=True)
class Restore:
    """Bring an earlier version back, for the locations and nodes that it was written for."""

    version: int

    async def __call__(self, connection: AsyncConnection, current: StoredPolicy) -> StoredPolicy:
        old = await read_version(connection, self.version)
        # A node's id may have passed to another machine while this version was out of use.
        meant = await nodes_gone_since(connection, self.version)
        meant |= {node_id: uuid for node_id, (uuid, _) in old.bindings.nodes.items()}
        rows = await read_nodes(connection, among(nodes.c.id, meant))
        present = {node_id: row.uuid for node_id, row in rows.items() if row.uuid}
        bindings = Bindings(
            locations=old.bindings.locations,
            nodes={key: NodeBinding(uuid, present.get(key, uuid)) for key, uuid in meant.items()},
            dashboard_drains=sorted(
                {*old.bindings.dashboard_drains, *current.bindings.dashboard_drains}
            ),
        )
        revived = StoredPolicy(current.version, old.document, bindings)
        return await Replace(old.document)(connection, revived)


@dataclass(frozen=True, slots=True)
class Replacement:
    old: StoredPolicy
    new: StoredPolicy

    @property
    def changes(self) -> list[Difference]:
        return list(differences(self.old.document, self.new.document))


@dataclass(frozen=True, slots=True)
class Preview:
    replacement: Replacement
    before: dict[str, LocationView]
    after: dict[str, LocationView]

    @property
    def put_at_risk(self) -> list[Reservation]:
        was = {
            key: hold.at_risk for view in self.before.values() for key, hold in view.holds.items()
        }
        holds = (hold for view in self.after.values() for hold in view.holds.values())
        return oldest_first(hold for hold in holds if hold.at_risk not in (None, was.get(hold.id)))


class _OnlyLooking(Exception):
    """Rolls a preview back."""


async def replace_policy(
    writer: Writer, document: Any, *, actor: str, expected_versions: set[int] | None = None
) -> Replacement:
    """Store a whole document as a new version, even if it equals the current one."""
    await parse_ahead(document)  # A mistake in it must not keep the panel's reads waiting.
    async with mirror_transaction(writer) as transaction:
        old = await current_policy(transaction.connection)
        new = await Replace(document)(transaction.connection, old)
        _require_version(old, expected_versions)
        return await _put_in_force(transaction, Replacement(old, new), actor)


async def change_policy(
    writer: Writer, change: Change, *, actor: str, expected_versions: set[int] | None = None
) -> Replacement:
    """Make a change. One that is already in force stores nothing, so a repeat is harmless."""
    async with mirror_transaction(writer) as transaction:
        old = await current_policy(transaction.connection)
        replacement = Replacement(old, await change(transaction.connection, old))
        if not replacement.changes and replacement.new.bindings == old.bindings:
            return Replacement(old, old)
        _require_version(old, expected_versions)
        return await _put_in_force(transaction, replacement, actor)


async def preview_policy(writer: Writer, views: ViewCache, change: Change) -> Preview:
    """Make the change and roll it back, so that the preview cannot differ from the real thing."""
    before, _ = await views.all()
    after: dict[str, LocationView] = {}
    with suppress(_OnlyLooking):
        async with mirror_transaction(writer) as transaction:
            old = await current_policy(transaction.connection)
            replacement = Replacement(old, await change(transaction.connection, old))
            replacement = await _put_in_force(transaction, replacement, "preview")
            assert transaction.work is not None
            after = transaction.work.views
            raise _OnlyLooking
    return Preview(replacement, {view.location.id: view for view in before}, after)


def _require_version(current: StoredPolicy, expected_versions: set[int] | None) -> None:
    if expected_versions is not None and current.version not in expected_versions:
        raise PolicyChanged(
            f"The policy is now at version {current.version}. Read it again, and redo the edit."
        )


async def _put_in_force(
    transaction: Transaction, replacement: Replacement, actor: str
) -> Replacement:
    connection, new = transaction.connection, replacement.new
    await parse_ahead(new.document)  # before the locations are locked
    await save_policy(connection, new, after=replacement.old, actor=actor)
    pelican = (await read_panel_state(connection)).kind == PanelKind.PELICAN
    change = await compare_tags(connection, new.policy) if pelican else MirrorChange()
    await apply_change(transaction, change, new_policy=True)
    return Replacement(replacement.old, await current_policy(connection))
