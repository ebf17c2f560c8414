"""A hold's time in doubt: from just before its call goes to the panel until the end is known."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from app.errors import InvalidState
from app.keys.roles import GATEWAY
from app.placement.sizes import NOTHING, Size
from app.reservations.commands.upgrade import Upgrade, require_room_to_grow
from app.reservations.model import Forwarding, Reservation
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import UnitOfWork

# The panel may wait 30 seconds on Wings. If Roost dies meanwhile, the look-up comes after this.
LONGEST_CALL = timedelta(seconds=45)
# Without the panel's own answer, it may still be about to commit the server.
AFTER_SILENCE = timedelta(seconds=15)
DEADLINE_MARGIN = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Forwarded:
    hold: Reservation
    earlier: Reservation | None  # the hold as it was, if it existed

    @property
    def was_in_doubt(self) -> bool:
        """Whether an earlier call for it may have made the server."""
        return bool(self.earlier and self.earlier.forwarding)


def forward(
    work: UnitOfWork,
    hold: Reservation,
    earlier: Reservation | None,
    decision: dict[str, Any] | None,
) -> Forwarded:
    hold = replace(
        hold,
        forwarding=Forwarding(work.now + LONGEST_CALL, in_flight=True),
        # A pending hold must not lapse while its server is being made.
        expires_at=hold.expires_at and max(hold.expires_at, work.now + DEADLINE_MARGIN),
    )
    if earlier is None:
        return Forwarded(work.create(hold, decision), None)
    event = None
    if hold.node_id != earlier.node_id:
        event = "moved"
    elif (hold.size, hold.allocations) != (earlier.size, earlier.allocations):
        event = "changed"
    return Forwarded(work.save(hold, event, GATEWAY, decision=decision), earlier)


@dataclass(frozen=True, slots=True)
class Resize:
    """Find or make the upgrade for a resize that goes through the gateway."""

    upgrade: Upgrade

    def declare(self, needs: Needs) -> None:
        self.upgrade.declare(needs)

    def apply(self, work: UnitOfWork) -> Forwarded | None:
        """None if nothing needs holding."""
        fresh = self.upgrade.draft(work)
        view = work.view(fresh.location_id)
        if view.usage_of(fresh).size == NOTHING:
            return None
        held = work.prefetched.upgrade_of(fresh.server_id)
        if held and held.is_in_flight(work.now):
            raise InvalidState("Another resize of this server is under way.")
        hold = fresh.paid(work.now)
        if held:  # This resize may be another than the one that the shop's upgrade is for.
            totals = (new and max(new, old) for new, old in zip(fresh.size, held.size, strict=True))
            hold = replace(held, size=Size(*totals), overhead_memory=fresh.overhead_memory)
        if not (held and view.usage_of(hold).size.within(view.usage_of(held).size)):
            with work.counting_refusal(hold.location_id, hold.size.memory):
                require_room_to_grow(work, hold)
        return forward(work, hold, held, None)


@dataclass(frozen=True, slots=True)
class Conclude:
    """Say how a forwarded call ended, or what the look-up after it found."""

    hold: Reservation  # as it was when the call, or the look-up, began
    look_up_in: timedelta | None = None  # None: there is no doubt left
    node_failed: bool = False
    earlier_deadline: datetime | None = None  # from before the call extended it

    def declare(self, needs: Needs) -> None:
        needs.reservation_ids.add(self.hold.id)

    def apply(self, work: UnitOfWork) -> None:
        hold = work.prefetched.reservations[self.hold.id]
        for location_id in (hold.location_id, self.hold.location_id):
            work.view(location_id)
        if self.node_failed:
            work.count_failure(self.hold)
        if hold.forwarding != self.hold.forwarding:
            return  # A later call has taken it over.
        if self.look_up_in is not None:
            doubt = Forwarding(work.now + self.look_up_in, in_flight=False)
            work.save(replace(hold, forwarding=doubt), None, GATEWAY)
        elif hold.is_live and hold.client == GATEWAY:
            cancelled = replace(hold.cancelled(), forwarding=None)
            work.save(cancelled, "cancelled", GATEWAY, reason="the panel did not carry it out")
        else:
            untouched = hold.expires_at and hold.expires_at == self.hold.expires_at
            deadline = self.earlier_deadline if untouched else None
            settled = replace(hold, forwarding=None, expires_at=deadline or hold.expires_at)
            work.save(replace(settled, overhead_memory=None), None, GATEWAY)
