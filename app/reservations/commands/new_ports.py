"""Replacing the ports that a hold has lost."""

from dataclasses import dataclass

from app.reservations.commands.base import ChangeCommand, placed_again
from app.reservations.commands.checks import require_live
from app.reservations.model import Reservation, Risk
from app.reservations.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class ReplaceLostPorts(ChangeCommand):
    """Gives it ports like those it asked for: on its own node if that has any, else on another."""

    def change(self, work: UnitOfWork, hold: Reservation) -> Reservation:
        require_live(hold)
        if hold.at_risk is not Risk.PORTS_LOST:
            return hold
        placed, decision = placed_again(work, hold)
        return work.save(placed, "changed", self.caller.client, decision=decision)
