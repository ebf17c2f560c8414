"""Keeping a hold longer, and letting it go."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from app.reservations.commands.base import ChangeCommand
from app.reservations.commands.checks import require_live
from app.reservations.model import DEFAULT_TTL, LONGEST_LIFE, Reservation, Status
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class Extend(ChangeCommand):
    until: datetime | timedelta = DEFAULT_TTL

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        require_live(hold)
        asked = work.now + self.until if isinstance(self.until, timedelta) else self.until
        deadline = min(asked, (hold.offered_at or hold.created_at) + LONGEST_LIFE)
        if hold.expires_at is None or deadline <= hold.expires_at:
            return hold
        extended = replace(hold, expires_at=deadline.astimezone(work.now.tzinfo))
        return work.save(extended, "extended", self.caller.client)


@dataclass(frozen=True)
class Cancel(ChangeCommand):
    reason: str | None = None

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        # A fulfilled one is final only once its server is installed. Until then it could come back.
        is_final = hold.status in (Status.CANCELLED, Status.FULFILLED) and not hold.fallback
        actor = self.caller.client
        if not is_final:
            return work.save(hold.cancelled(), "cancelled", actor, reason=self.reason)
        if hold.shortfall:
            refunded = replace(hold, shortfall=None)
            return work.save(
                refunded, "changed", actor, resolved=hold.shortfall, reason=self.reason
            )
        return hold
