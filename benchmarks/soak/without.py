"""`roost` with one protection taken out, to show that the soak notices.

python -m benchmarks.soak.without lock serve --port 8000
"""

import sys
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any
from unittest.mock import patch

from benchmarks.soak.ledger.findings import Promise


class Protection(StrEnum):
    LOCK = "lock"
    HAND_OVER = "hand-over"
    IDEMPOTENCY = "idempotency"
    IN_FLIGHT_CHARGE = "in-flight-charge"
    LINE = "line"
    RULES = "rules"
    MOVE_ROOM = "move-room"

    @property
    def promise(self) -> Promise:
        return _REMOVALS[self][0]


async def _lock_nothing(connection: Any, ids: Collection[str] | None) -> list[str]:
    from app.inventory.locations import namings

    return sorted(await namings(connection) if ids is None else ids)


def _keep_the_hold(work: Any, hold: Any, *arguments: Any, **options: Any) -> Any:
    return hold


def _remember_nothing(*arguments: Any) -> None:
    pass


def _store_no_size(work: Any, claim: Any) -> None:
    work._replace_claim(claim.owner, claim._replace(size=None) if claim.call else claim)


async def _serve_nobody(*arguments: Any, **options: Any) -> None:
    pass


def _bind_nobody(book: Any, member: Any) -> bool:
    return False


def _store_no_planned_size(work: Any, claim: Any) -> None:
    is_planned = claim.owner.startswith("mp_")
    work._replace_claim(claim.owner, claim._replace(size=None) if is_planned else claim)


_REMOVALS: dict[Protection, tuple[Promise, str, Callable[..., Any]]] = {
    Protection.LOCK: (Promise.NO_OVERSELL, "app.reservations.writer.lock_locations", _lock_nothing),
    Protection.HAND_OVER: (
        Promise.COUNTED_ONCE,
        "app.reservations.handover.fulfil",
        _keep_the_hold,
    ),
    Protection.IDEMPOTENCY: (
        Promise.STORED,
        "app.reservations.unit_of_work.UnitOfWork.remember",
        _remember_nothing,
    ),
    Protection.IN_FLIGHT_CHARGE: (
        Promise.COUNTED_ONCE,
        "app.reservations.unit_of_work.UnitOfWork.put_claim",
        _store_no_size,
    ),
    Protection.LINE: (Promise.NO_ORDER_LOST, "app.reservations.writer.serve_lines", _serve_nobody),
    Protection.RULES: (Promise.RULES, "app.placement.rules.RuleBook.binds", _bind_nobody),
    Protection.MOVE_ROOM: (
        Promise.COUNTED_ONCE,
        "app.reservations.unit_of_work.UnitOfWork.put_claim",
        _store_no_planned_size,
    ),
}

if __name__ == "__main__":
    _, target, stand_in = _REMOVALS[Protection(sys.argv.pop(1))]
    # This raises if the target has gone. It comes first, so that importers get the stand-in.
    with patch(target, stand_in):
        from app.cli.main import main

        main()
