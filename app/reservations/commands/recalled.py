"""Running a command whose locations were recalled from memory, and not looked up."""

from collections.abc import Mapping
from dataclasses import dataclass

from app.errors import LocationNotFound
from app.reservations.commands.once import Made, Once
from app.reservations.facts import Needs
from app.reservations.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Recalled:
    command: Once
    location_ids: Mapping[str, str]  # by what the caller calls them

    def declare(self, needs: Needs) -> None:
        self.command.declare(needs)

    def apply(self, ledger: Ledger) -> Made:
        for reference, location_id in self.location_ids.items():
            view = ledger.views.get(location_id)
            if view is None or not view.is_surely(reference):
                raise LocationNotFound(f"{reference!r} has to be looked up again.")
        return self.command.apply(ledger)
