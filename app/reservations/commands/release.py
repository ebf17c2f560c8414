"""Releasing: the buyer has not paid, at least not yet."""

from dataclasses import dataclass, replace

from app.reservations.commands.base import ChangeCommand
from app.reservations.model import Reservation
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class Release(ChangeCommand):
    """Brings an unpaid hold's deadline forward to now, and leaves any other reservation alone.

    Unlike a cancellation, it does not matter whether it arrives before or after a payment.
    """

    reason: str | None = None

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        if not hold.can_lapse:
            return hold
        released = replace(hold, expires_at=work.now).as_of(work.now)
        return work.save(released, "expired", self.caller.client, released=True, reason=self.reason)
