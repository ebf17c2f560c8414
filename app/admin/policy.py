"""Replacing the policy, or seeing what replacing it would do."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from app.errors import NodeNotFound, PolicyChanged
from app.inventory.change import MirrorChange
from app.inventory.comparison import compare_tags
from app.inventory.freshness import read_panel_state
from app.inventory.locations import namings
from app.panel.records import PanelKind
from app.policy.replacement import succeeding, with_drain
from app.policy.store import StoredPolicy, checked_policy, current_policy, save_policy
from app.reconcile.apply import apply_change, mirror_transaction
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation, oldest_first
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Transaction, Writer


@dataclass(frozen=True, slots=True)
class Replacement:
    old: StoredPolicy
    new: StoredPolicy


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
    async with mirror_transaction(writer) as transaction:
        return await _replace(transaction, document, actor, expected_versions)


async def preview_policy(writer: Writer, views: ViewCache, document: Any) -> Preview:
    """Make the change and roll it back, so that the preview cannot differ from the real thing."""
    before, _ = await views.all()
    after: dict[str, LocationView] = {}
    with suppress(_OnlyLooking):
        async with mirror_transaction(writer) as transaction:
            replacement = await _replace(transaction, document, "preview", None)
            assert transaction.work is not None
            after = transaction.work.views
            raise _OnlyLooking
    return Preview(replacement, {view.location.id: view for view in before}, after)


async def policy_to_edit(
    connection: AsyncConnection, expected_versions: set[int] | None
) -> StoredPolicy:
    current = await current_policy(connection)
    if expected_versions is not None and current.version not in expected_versions:
        raise PolicyChanged(
            f"The policy is now at version {current.version}. Read it again, and redo the edit."
        )
    return current


async def put_in_force(
    transaction: Transaction, stored: StoredPolicy, *, after: StoredPolicy, actor: str
) -> None:
    connection = transaction.connection
    await save_policy(connection, stored, after=after, actor=actor)
    pelican = (await read_panel_state(connection)).kind == PanelKind.PELICAN
    change = await compare_tags(connection, stored.policy) if pelican else MirrorChange()
    await apply_change(transaction, change, new_policy=True)


async def _replace(
    transaction: Transaction, document: Any, actor: str, expected_versions: set[int] | None
) -> Replacement:
    connection, policy = transaction.connection, checked_policy(document)
    old = await policy_to_edit(connection, expected_versions)
    new = succeeding(old, document or {}, policy, await namings(connection))
    await put_in_force(transaction, new, after=old, actor=actor)
    return Replacement(old, await current_policy(connection))


async def set_drain(
    writer: Writer,
    view: LocationView,
    node_id: int,
    *,
    drain: bool,
    actor: str,
    version: int | None,
) -> None:
    """Edit this version of the policy. A drain made here outlasts policies that do not end it."""
    location = view.location
    if view.node(node_id) is None:
        raise NodeNotFound(f"There is no node {node_id} in {location.name}.")
    async with mirror_transaction(writer) as transaction:
        current = await policy_to_edit(
            transaction.connection, None if version is None else {version}
        )
        document = with_drain(current.document, node_id, drain=None)
        inherited = replace(current, document=document).policy
        if drain or inherited.for_node(node_id, location.id, location.name).drain:
            document = with_drain(current.document, node_id, drain=drain)
        others = set(current.bindings.dashboard_drains) - {node_id}
        drains = sorted({*others, node_id} if drain else others)
        bindings = current.bindings.model_copy(update={"dashboard_drains": drains})
        edited = StoredPolicy(current.version + 1, document, bindings)
        await put_in_force(transaction, edited, after=current, actor=actor)
