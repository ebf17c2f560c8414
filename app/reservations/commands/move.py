"""Taking a live hold to another node."""

from dataclasses import dataclass, replace

from app.errors import InvalidState, NoCapacity
from app.reservations.commands.base import ChangeCommand, placed_again
from app.reservations.commands.checks import (
    require_live,
)
from app.reservations.model import UNPLACED, Kind, Reservation
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class Move(ChangeCommand):
    failed: bool = False
    from_node_id: int | None = None  # With it, a repeat changes nothing.

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        if hold.kind is Kind.UPGRADE:
            require_live(hold)
            raise InvalidState("An upgrade stays on its server's node.")
        if hold.node_id != UNPLACED and self.from_node_id not in (None, hold.node_id):
            return hold
        require_live(hold)
        is_repeat = self.from_node_id in hold.failed_node_ids  # of a move that found no room
        if failed := self.failed and not hold.node_is_gone and not is_repeat:
            hold = replace(hold, failed_node_ids=hold.failed_node_ids | {hold.node_id})
        try:
            moved, decision = placed_again(work, hold, elsewhere=True)
        except NoCapacity:
            if failed:  # whether or not another has room
                work.count_failure(hold)
                work.save(hold, None, self.caller.client)
            raise
        if failed:
            work.count_failure(hold)
        return work.save(
            moved,
            "moved",
            self.caller.client,
            decision=decision,
            from_node_id=hold.node_id,
            failed=self.failed,
        )
