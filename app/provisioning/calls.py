"""A call's life: from just before it goes to the panel until its outcome is known.

A call claims room when it begins. While its sender waits for the panel, it says so every second,
by which other processes tell a slow call from one whose sender has died. It ends when the panel
answers clearly. Otherwise it keeps its claim until `settle_at`, when the leader reads its node
(`sync/unresolved_calls.py`), or until its server is seen.
"""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select, update

from app.db.engine import CLOCK, Database, among
from app.db.tables import claims
from app.errors import Busy
from app.provisioning.swaps import Swap, undo_swap
from app.reservations.call_outcomes import end_create, end_resize, is_too_soon_to_end
from app.reservations.claims import Claim, OpenCall
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork

RENEW_SECONDS = 1.0
SENDER_TIMEOUT = timedelta(seconds=3)  # A sender that has been silent for so long has died.
# The panel may wait 30 seconds on Wings. If its sender dies, a call is looked up after this.
AFTER_LAST_RENEWAL = timedelta(seconds=45)
# Without the panel's own answer, it may still be about to commit the server.
AFTER_SILENCE = timedelta(seconds=15)


class CallUnderWay(Busy):
    """An earlier call for the same server has not been answered yet."""


@dataclass(frozen=True, slots=True)
class Begun:
    """A call that has its room, and may now be sent."""

    claim: Claim
    is_held: bool  # Its room was a hold's already.
    tags: Sequence[str] | None = None  # for a server with no port: those that lead to its node
    swap: Swap = ()


def new_owner() -> str:
    return f"call_{secrets.token_hex(12)}"


def new_call(
    now: datetime, reservation_id: str | None, external_id: str | None, *, creates: bool
) -> OpenCall:
    return OpenCall(
        creates, reservation_id, external_id, now + SENDER_TIMEOUT, now + AFTER_LAST_RENEWAL
    )


async def renew(database: Database, owners: Collection[str]) -> None:
    """Say that these calls are still awaited. It changes no room, so it locks no location."""
    awaited = (
        select(claims.c.owner)
        .where(among(claims.c.owner, owners), claims.c.awaited_until.is_not(None))
        .with_for_update(skip_locked=True)
    )
    later = {"awaited_until": CLOCK + SENDER_TIMEOUT, "settle_at": CLOCK + AFTER_LAST_RENEWAL}
    async with database.transaction() as connection:
        await connection.execute(update(claims).where(claims.c.owner.in_(awaited)).values(later))


@dataclass(frozen=True, slots=True)
class EndCall:
    """Record the panel's answer. Any server that it shows is already in the mirror."""

    claim: Claim  # as it was when the call began
    look_up_in: timedelta | None = None  # None: its outcome is known
    node_failed: bool = False
    swap: Swap = ()
    server_id: int | None = None  # that it made or resized, if the panel accepted it

    def declare(self, needs: Needs) -> None:
        _declare_call(self.claim, needs)
        needs.reservation_ids.update(before.id for before, _ in self.swap)
        needs.server_ids.update(filter(None, [self.server_id]))

    def apply(self, work: UnitOfWork) -> None:
        work.require_locked(self.claim.location_id)
        if (claim := work.prefetched.claims.get(self.claim.owner)) and claim.call:
            if self.look_up_in is not None:
                call = claim.call._replace(awaited_until=None, settle_at=work.now + self.look_up_in)
                work.put_claim(claim._replace(call=call))
            elif not claim.call.creates:
                end_resize(work, claim, self.claim.grows_from if self.server_id else None)
            elif not end_create(work, claim, self.server_id):
                undo_swap(work, self.swap)
        if self.node_failed:
            work.count_failure(self.claim)
        elif self.server_id and self.claim.call and self.claim.call.creates:
            work.note_working(self.claim.node_id)


@dataclass(frozen=True, slots=True)
class SettleCall:
    """End a call that no answer has settled, now that a read has shown what it did."""

    claim: Claim  # as it was before that read began

    def declare(self, needs: Needs) -> None:
        _declare_call(self.claim, needs)

    def apply(self, work: UnitOfWork) -> None:
        claim = work.prefetched.claims.get(self.claim.owner)
        # If its sender has been heard from since, it was only cut off from the database.
        if claim and claim.call and claim.call == self.claim.call:
            work.require_locked(claim.location_id)
            if not claim.call.creates:
                end_resize(work, claim)
            elif is_too_soon_to_end(work, claim):  # It is not due again until `settle_at`.
                work.put_claim(claim._replace(call=claim.call._replace(awaited_until=None)))
            else:
                end_create(work, claim)


def _declare_call(claim: Claim, needs: Needs) -> None:
    """Its claim, and those of any other calls for the same server."""
    assert claim.call is not None
    needs.claims = True
    needs.claim_owners.add(claim.owner)
    needs.external_keys.update(filter(None, [claim.call.external_key]))
    needs.server_ids.update(filter(None, [claim.server_id]))
