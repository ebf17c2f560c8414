"""Reading and changing the reservations that exist."""

from typing import Annotated

from fastapi import APIRouter, Query

from app import errors
from app.api import replies
from app.api.access import CanReserve, Roost
from app.api.json_route import JsonRoute
from app.api.queries import ReservationPath, ReservationQuery, ServerQuery
from app.api.requests import Amendment, Cancellation, Confirmation, Extension, Relocation
from app.reservations.commands.confirm import Confirm
from app.reservations.commands.edit_move import Edit, Move
from app.reservations.commands.extend_cancel import Cancel, Extend
from app.web.problems import problems

router = APIRouter(prefix="/v1", tags=["Reservations"], route_class=JsonRoute)

_NEEDS_LIVE = errors.ReservationNotFound, errors.ReservationExpired, errors.InvalidState
_PLACES = errors.NoCapacity, errors.PanelUnavailable


@router.get("/reservations", responses=problems())
async def list_reservations(
    query: Annotated[ReservationQuery, Query()], caller: CanReserve, roost: Roost
) -> replies.Reservations:
    """Newest first."""
    filters = query.filters(caller.confined_to)
    found = await roost.search.page(filters, before=query.before, limit=query.limit)
    return replies.Reservations.of(found)


@router.get("/reservations/{id}", responses=problems(errors.ReservationNotFound))
async def get_reservation(
    held: ReservationPath, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    return replies.Reservation.of(await roost.search.one(held, caller))


@router.post(
    "/reservations/{id}/confirm",
    responses=problems(
        errors.ReservationNotFound, errors.InvalidState, errors.ExternalIdInUse, *_PLACES
    ),
)
async def confirm(
    held: ReservationPath, body: Confirmation, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """The buyer has paid: keep the room until the server appears. Safe to repeat.

    An expired hold, or one whose node is gone, is placed again. A refused payment is still
    recorded, as a `shortfall`.
    """
    return replies.Reservation.of(
        await roost.reservations.change(Confirm(held, caller, body.external_id))
    )


@router.post("/reservations/{id}/extend", responses=problems(*_NEEDS_LIVE))
async def extend(
    held: ReservationPath, body: Extension, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Move the deadline later, to at most 8 days after the hold was made."""
    return replies.Reservation.of(await roost.reservations.change(Extend(held, caller, body.until)))


@router.post("/reservations/{id}/cancel", responses=problems(errors.ReservationNotFound))
async def cancel(
    held: ReservationPath, body: Cancellation, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Let the room go, as on a refund. Safe to repeat.

    A fulfilled reservation stays fulfilled once its server is installed. Before that it becomes
    `cancelled`, so that deleting the server does not bring the hold back.
    """
    return replies.Reservation.of(
        await roost.reservations.change(Cancel(held, caller, body.reason))
    )


@router.patch(
    "/reservations/{id}",
    responses=problems(*_NEEDS_LIVE, *_PLACES, errors.ExternalIdInUse, errors.TooManyHolds),
)
async def edit(
    held: ReservationPath, body: Amendment, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """A cart edit. Shrinking always passes, and after a refusal the old hold stands."""
    command = Edit(held, caller, body.amounts, body.ports, body.external_id, body.metadata)
    return replies.Reservation.of(await roost.reservations.change(command))


@router.post("/reservations/{id}/move", responses=problems(*_NEEDS_LIVE, *_PLACES))
async def move(
    held: ReservationPath, body: Relocation, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Move the hold to another node of the location that it was ordered in."""
    return replies.Reservation.of(await roost.reservations.change(Move(held, caller, body.failed)))


@router.get("/upgrades/limits", responses=problems(errors.ServerNotFound, errors.PanelUnavailable))
async def upgrade_limits(
    query: Annotated[ServerQuery, Query()], caller: CanReserve, roost: Roost
) -> replies.Maxima:
    """The largest totals that a server could have on its node."""
    return replies.Maxima(
        **replies.Maxima.fields_of(await roost.reservations.upgrade_limits(query.server, caller))
    )
