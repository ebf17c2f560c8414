"""Running a command once for each `Idempotency-Key`."""

from dataclasses import dataclass

from app.reservations.desk import Command
from app.reservations.facts import Needs
from app.reservations.idempotency import Attempt
from app.reservations.ledger import Ledger
from app.reservations.model import Reservation


@dataclass(frozen=True, slots=True)
class Made:
    reservations: list[Reservation]
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Once:
    command: Command[list[Reservation]]
    attempt: Attempt | None

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)
        if self.attempt:
            needs.attempts.add(self.attempt)

    def apply(self, ledger: Ledger) -> Made:
        if self.attempt and (earlier := ledger.facts.replay(self.attempt)):
            return Made(earlier, replayed=True)
        made = self.command.apply(ledger)
        if self.attempt:
            ledger.remember(self.attempt, made)
        return Made(made)
