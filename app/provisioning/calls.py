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
from app.reservations.calls import end_call
from app.reservations.claims import Call, Claim, PresentSize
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
) -> Call:
    return Call(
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
    """Record what came of a call. Any server that it made or changed is already in the mirror."""

    claim: Claim  # as it was when the call, or the look-up, began
    look_up_in: timedelta | None = None  # None: its outcome is known
    node_failed: bool = False
    swap: Swap = ()
    made_server_id: int | None = None

    def declare(self, needs: Needs) -> None:
        needs.claims = True
        needs.claim_owners.add(self.claim.owner)
        needs.reservation_ids.update(before.id for before, _ in self.swap)
        needs.server_ids.update(filter(None, [self.made_server_id]))
        if call := self.claim.call:  # for the other calls of the same order
            needs.external_keys.update(filter(None, [call.external_key]))
            needs.server_ids.update(filter(None, [self.claim.server_id]))

    def apply(self, work: UnitOfWork) -> None:
        work.view(self.claim.location_id)
        if (claim := work.prefetched.claims.get(self.claim.owner)) and claim.call:
            if self.look_up_in is not None:
                call = claim.call._replace(awaited_until=None, settle_at=work.now + self.look_up_in)
                work.put_claim(claim._replace(call=call))
            else:
                claim = self._with_its_server(work, claim)
                end_call(work, claim)
                if claim.server_id is None:
                    undo_swap(work, self.swap)
        if self.node_failed:
            work.count_failure(self.claim)
        elif self.made_server_id:
            work.note_working(self.claim.node_id)

    def _with_its_server(self, work: UnitOfWork, claim: Claim) -> Claim:
        """Only the answer names a server that has neither an external id nor a port."""
        if found := work.prefetched.server(self.made_server_id):
            return claim._replace(
                server_id=found.server.id, grows_from=PresentSize.of(found.server)
            )
        return claim
