"""Keeping a hold longer, and letting it go."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from app.reservations.commands.change import Change
from app.reservations.commands.checks import require_live
from app.reservations.ledger import Ledger
from app.reservations.model import DEFAULT_TTL, LONGEST_LIFE, Reservation, Status


@dataclass(frozen=True)
class Extend(Change):
    until: datetime | timedelta = DEFAULT_TTL

    def change(self, ledger: Ledger, hold: Reservation) -> Reservation:
        require_live(hold)
        asked = ledger.now + self.until if isinstance(self.until, timedelta) else self.until
        deadline = min(asked, hold.created_at + LONGEST_LIFE)
        if hold.expires_at is None or deadline <= hold.expires_at:
            return hold
        extended = replace(hold, expires_at=deadline.astimezone(ledger.now.tzinfo))
        return ledger.save(extended, "extended", self.caller.client)


@dataclass(frozen=True)
class Cancel(Change):
    reason: str | None = None
    regardless: bool = False

    def disturbs(self, hold: Reservation) -> bool:
        return not self.regardless

    def insisting(self) -> "Cancel":
        """A cancellation must succeed, even while the panel is out."""
        return replace(self, regardless=True)

    def change(self, ledger: Ledger, hold: Reservation) -> Reservation:
        if hold.status is Status.CANCELLED:
            return hold
        if hold.status is Status.FULFILLED:  # It stays so, and will not come back.
            return ledger.save(replace(hold, fallback=None), None, self.caller.client)
        cancelled = replace(hold, status=Status.CANCELLED, expires_at=None)
        return ledger.save(cancelled, "cancelled", self.caller.client, reason=self.reason)
