"""Replacing the policy, or seeing what replacing it would do."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from app.errors import PolicyChanged
from app.inventory.change import MirrorChange
from app.inventory.comparison import compare_tags
from app.inventory.freshness import read_panel_state
from app.panel.records import PanelKind
from app.policy.store import StoredPolicy, checked_policy, current_policy, save_policy
from app.reservations.books import Books, Transaction
from app.reservations.mirroring import apply_change, mirror_transaction
from app.reservations.model import Reservation, oldest_first
from app.reservations.view import LocationView
from app.reservations.views import Views


@dataclass(frozen=True, slots=True)
class Preview:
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
    books: Books, document: Any, *, actor: str, expected_versions: set[int] | None = None
) -> StoredPolicy:
    async with mirror_transaction(books) as transaction:
        return await _replace(transaction, document, actor, expected_versions)


async def preview_policy(books: Books, views: Views, document: Any) -> Preview:
    """Make the change and roll it back, so that the preview cannot differ from the real thing."""
    before, _ = await views.all()
    after: dict[str, LocationView] = {}
    with suppress(_OnlyLooking):
        async with mirror_transaction(books) as transaction:
            await _replace(transaction, document, "preview", None)
            assert transaction.ledger is not None
            after = transaction.ledger.views
            raise _OnlyLooking
    return Preview({view.location.id: view for view in before}, after)


async def _replace(
    transaction: Transaction, document: Any, actor: str, expected_versions: set[int] | None
) -> StoredPolicy:
    connection, policy = transaction.connection, checked_policy(document)
    current = await current_policy(connection)
    if expected_versions is not None and current.version not in expected_versions:
        raise PolicyChanged(
            f"The policy is now at version {current.version}. Read it again, and redo the edit."
        )
    stored = await save_policy(connection, document or {}, after=current, actor=actor)
    pelican = (await read_panel_state(connection)).kind == PanelKind.PELICAN
    change = await compare_tags(connection, policy) if pelican else MirrorChange()
    await apply_change(transaction, change, new_policy=True)
    return stored
