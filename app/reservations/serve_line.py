"""Serving the lines: giving room that has come free to the first in line that it fits.

Room is freed by a command, by a change in the panel, or by a deadline, which writes nothing. So the
writer serves the lines of the locations that it has locked before each command and again before it
commits. A new hold therefore never sees room that somebody in line could have had, whichever
replica it reaches. Where nothing is being written, each process's background job does it.

A search names candidates from memory. Only those that then pass the placement filter have their
rules and rivals read from the database: one at first, then ever more at a time, since the room is
usually gone after the first. When a new node makes room for thousands, they are served over many
short transactions, and the commands that arrive meanwhile wait behind them.
"""

from collections.abc import Iterator
from itertools import islice, takewhile

from sqlalchemy.ext.asyncio import AsyncConnection

from app.errors import NoCapacity, PanelUnavailable, Refusal
from app.placement.filtering import FilterResult
from app.placement.request import PlacementRequest
from app.reservations.commands.base import ChangeCommand, ForPaidOrder
from app.reservations.commands.checks import pending_memory_left
from app.reservations.commands.line_turn import take_turn
from app.reservations.commands.upgrade import require_room_on
from app.reservations.location_view import LocationView
from app.reservations.model import Kind, Reservation
from app.reservations.prefetch import Declaring, Needs
from app.reservations.unit_of_work import UnitOfWork

MOST_AT_A_TIME = 128
MOST_IN_A_TRANSACTION = 500


class LineUnfinished(Exception):
    """This transaction has served as many as it may, and there is room for more of the line."""


async def serve_lines(
    connection: AsyncConnection, work: UnitOfWork, *, before: Declaring | None = None
) -> None:
    """Serve all who fit, and who go `before` this command.

    After `NeedsLocation` or `LineUnfinished`, the rest are still due.
    """
    if work.freshness.stale:  # What has been freed meanwhile is remembered.
        return
    for view in work.views.values():
        if before and (deferred := view.line.deferred):
            is_about_one = isinstance(before, ChangeCommand) and before.reservation_id in deferred
            if not is_about_one:
                view.line.stop_deferring()
        if view.line.needs_search:
            await _serve(connection, work, view, paid_only=isinstance(before, ForPaidOrder))


async def _serve(
    connection: AsyncConnection, work: UnitOfWork, view: LocationView, paid_only: bool
) -> None:
    held_back: set[str] = set()
    count = 1
    while turn := list(islice(_with_room(view, held_back, paid_only), count)):
        if work.turns_taken >= MOST_IN_A_TRANSACTION:
            raise LineUnfinished
        # Their ids are stored already, so a server that brings one waits for this location.
        await work.prefetched.fetch(connection, _needs_of(turn), lock_ids=False)
        for hold in turn:
            if not _took_turn(work, work.prefetched.reservations[hold.id]):
                if _has_room(view, hold):
                    held_back.add(hold.id)
            elif hold.is_live:  # The room that it has left goes to the first in line.
                break
        count = min(2 * count, MOST_AT_A_TIME)
    if not paid_only:
        view.line.note_searched(held_back=bool(held_back))


def _needs_of(holds: list[Reservation]) -> Needs:
    return Needs(
        reservation_ids={hold.id for hold in holds},
        external_keys={key for hold in holds if (key := hold.external_key)},
        server_ids={server_id for hold in holds if (server_id := hold.present_server_id)},
        claims=True,
    )


def _took_turn(work: UnitOfWork, hold: Reservation) -> bool:
    if work.prefetched.calls_for(hold):  # The gateway has found room for its server already.
        return False
    try:
        take_turn(work, hold)
    except Refusal:
        return False
    work.turns_taken += 1
    return True


def _with_room(view: LocationView, but: set[str], paid_only: bool) -> Iterator[Reservation]:
    """Those in line for whom there is room, rules apart, in their order."""
    too_much: set[PlacementRequest] = set()
    candidates = view.line.candidates(view.fleet, pending_memory_left(view))
    for hold in takewhile(lambda each: each.paid_at or not paid_only, candidates):
        is_plain = hold.kind is Kind.CREATE and not hold.is_live
        if hold.id in but or (is_plain and hold.request in too_much):
            continue
        if _has_room(view, hold):
            yield hold
        elif is_plain:
            too_much.add(hold.request)


def _has_room(view: LocationView, hold: Reservation) -> bool:
    if hold.kind is Kind.UPGRADE:
        try:
            require_room_on(view, hold.wanted_claim)
        except (NoCapacity, PanelUnavailable):
            return False
        return True
    # One that still has a node is in line because of a rule, which only its turn can judge.
    return (hold.is_live and not hold.node_is_gone) or FilterResult(view.fleet, hold.request).fits
