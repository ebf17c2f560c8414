"""Making, reading and changing reservations. The three that make one take an `Idempotency-Key`."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import BaseModel

from app import errors
from app.api import pages, plan_requests, replies
from app.api.access import CanReserve, Roost, wait_for_poll
from app.api.admin_replies import Events
from app.api.fast_route import FastRoute
from app.api.json_route import JsonRoute
from app.api.queries import EventQuery, FreshQuery, ReservationPath, ReservationQuery, ServerQuery
from app.api.requests import (
    Abandonment,
    Amendment,
    Cancellation,
    Confirmation,
    Extension,
    NewBatch,
    NewReservation,
    NewUpgrade,
    Relocation,
)
from app.keys.roles import Caller
from app.reservations.commands.confirm import Confirm
from app.reservations.commands.extend_cancel import Cancel, Extend
from app.reservations.commands.move import Move
from app.reservations.commands.release import Release
from app.reservations.idempotency import Attempt
from app.reservations.model import Reservation, Status
from app.reservations.service import Created
from app.reservations.sold_servers import servers_of
from app.services import Services
from app.web.problems import problems

LONGEST_KEY = 255

router = APIRouter(prefix="/v1", tags=["Reservations"], route_class=JsonRoute)
fast_router = APIRouter(prefix="/v1", tags=["Reservations"], route_class=FastRoute)


async def _idempotency_key(
    header: Annotated[
        str | None,
        Header(alias="Idempotency-Key", description="Makes a retry safe for 30 days."),
    ] = None,
) -> str | None:
    if header is None:
        return None
    quoted = len(header) > 1 and header[0] == header[-1] == '"'
    key = header[1:-1] if quoted else header
    if not 1 <= len(key) <= LONGEST_KEY:
        raise errors.InvalidRequest({"Idempotency-Key": f"must be 1 to {LONGEST_KEY} characters"})
    return key


Key = Annotated[str | None, Depends(_idempotency_key)]
Fresh = Annotated[FreshQuery, Query()]
_NEW_HOLD = errors.LocationNotFound, errors.PlanNotFound, errors.ExternalIdInUse


def _responses(reply: type[BaseModel], *refusals: type[errors.Refusal]) -> dict[int | str, Any]:
    replay = {"model": reply, "description": "A repeat, marked `Idempotent-Replayed: true`."}
    shared = errors.NoCapacity, errors.TooManyHolds, errors.IdempotencyKeyReused
    return {200: replay, **problems(*shared, *refusals, errors.PanelUnavailable)}


@fast_router.post(
    "/reservations",
    status_code=201,
    responses={
        202: {"model": replies.Reservation, "description": "Nothing fits, so it is `waiting`."},
        **_responses(replies.Reservation, *_NEW_HOLD),
    },
)
async def create_reservation(
    body: NewReservation, query: Fresh, caller: CanReserve, key: Key, roost: Roost, out: Response
) -> replies.Reservation:
    """Hold room for one server until the hold is confirmed, is cancelled or expires."""
    attempt = await _prepare(roost, caller, key, body.fingerprint("hold"), query, body)
    made = await plan_requests.hold(roost, caller, body, attempt)
    [hold] = await _replies(roost, made, out)
    return hold


@router.post(
    "/reservation-batches",
    status_code=201,
    responses=_responses(replies.Batch, *_NEW_HOLD),
)
async def create_batch(
    body: NewBatch, query: Fresh, caller: CanReserve, key: Key, roost: Roost, out: Response
) -> replies.Batch:
    """Hold a whole cart, or none of it."""
    attempt = await _prepare(roost, caller, key, body.fingerprint("cart"), query, body.items[0])
    made = await plan_requests.hold(roost, caller, body, attempt)
    return replies.Batch(items=await _replies(roost, made, out))


@router.post(
    "/upgrades",
    status_code=201,
    responses=_responses(replies.Reservation, errors.ServerNotFound, errors.InvalidState),
)
async def create_upgrade(
    body: NewUpgrade, query: Fresh, caller: CanReserve, key: Key, roost: Roost, out: Response
) -> replies.Reservation:
    """Hold the increase on the server's own node, until the panel shows the new size."""
    attempt = await _prepare(roost, caller, key, body.fingerprint("upgrade"), query)
    made = await roost.reservations.upgrade(body.to_command(caller), attempt)
    [hold] = await _replies(roost, made, out)
    return hold


async def _prepare(
    roost: Services,
    caller: Caller,
    key: str | None,
    fingerprint: str,
    query: FreshQuery,
    sale: NewReservation | None = None,
) -> Attempt | None:
    """Wait for a poll if one was asked for, and return what identifies a repeat of the request."""
    attempt = Attempt(caller.client, key, fingerprint) if key else None
    if query.fresh:
        location, memory = (sale.location, sale.memory) if sale else (None, None)
        async with roost.reservations.counting_refusal(location, memory):
            # A repeat must be answered even while the panel is out.
            fresh = not await roost.reservations.has_answered(attempt)
            await wait_for_poll(roost, caller, fresh=fresh)
    return attempt


async def _replies(roost: Services, made: Created, response: Response) -> list[replies.Reservation]:
    if made.replayed:
        response.status_code = 200
        response.headers["Idempotent-Replayed"] = "true"
    elif made.reservations[0].status is Status.WAITING:
        response.status_code = 202
    servers = await servers_of(roost.database, made.reservations)
    return [replies.Reservation.of(hold, servers) for hold in made.reservations]


async def _reply(roost: Services, hold: Reservation) -> replies.Reservation:
    return replies.Reservation.of(hold, await servers_of(roost.database, [hold]))


_NEEDS_LIVE = errors.ReservationNotFound, errors.ReservationExpired, errors.InvalidState
_PLACES = errors.NoCapacity, errors.PanelUnavailable


@router.get("/reservations", response_model=replies.Reservations, responses=problems())
async def list_reservations(
    query: Annotated[ReservationQuery, Query()], caller: CanReserve, roost: Roost
) -> Response:
    """Newest first."""
    return await pages.of_reservations(roost, query.filters(caller.confined_to), query)


@router.get("/reservations/{id}", responses=problems(errors.ReservationNotFound))
async def get_reservation(
    held: ReservationPath, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    return await _reply(roost, await roost.search.one(held, caller))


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
    recorded, as a `shortfall`. One that lacks only room waits in line, and needs no further call.
    """
    return await _reply(
        roost, await roost.reservations.change(Confirm(held, caller, body.external_id))
    )


@router.post("/reservations/{id}/extend", responses=problems(*_NEEDS_LIVE))
async def extend(
    held: ReservationPath, body: Extension, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Move the deadline later, to at most 8 days after the hold first had room."""
    return await _reply(roost, await roost.reservations.change(Extend(held, caller, body.until)))


@router.post("/reservations/{id}/release", responses=problems(errors.ReservationNotFound))
async def release(
    held: ReservationPath, body: Abandonment, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """The buyer has not paid: an unpaid hold expires now, and any other is left as it is.

    It is safe to repeat, and to send before or after `confirm`.
    """
    return await _reply(roost, await roost.reservations.change(Release(held, caller, body.reason)))


@router.post("/reservations/{id}/cancel", responses=problems(errors.ReservationNotFound))
async def cancel(
    held: ReservationPath, body: Cancellation, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Let the room go, as on a refund. Safe to repeat.

    A fulfilled reservation stays fulfilled once its server is installed. Before that it becomes
    `cancelled`, so that deleting the server does not bring the hold back.
    """
    return await _reply(roost, await roost.reservations.change(Cancel(held, caller, body.reason)))


@router.patch(
    "/reservations/{id}",
    responses=problems(
        *_NEEDS_LIVE, *_PLACES, errors.LocationNotFound, errors.ExternalIdInUse, errors.TooManyHolds
    ),
)
async def edit(
    held: ReservationPath, body: Amendment, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """A cart edit. Shrinking always passes, and after a refusal the old hold stands."""
    if body.location:
        await plan_requests.require_plan_allows(roost, caller, held, body.location)
    return await _reply(roost, await roost.reservations.edit(body.to_command(held, caller)))


@router.post("/reservations/{id}/move", responses=problems(*_NEEDS_LIVE, *_PLACES))
async def move(
    held: ReservationPath, body: Relocation, caller: CanReserve, roost: Roost
) -> replies.Reservation:
    """Move the hold to another node of the location that it was ordered in."""
    command = Move(held, caller, body.failed, body.from_node_id)
    return await _reply(roost, await roost.reservations.change(command))


@router.get("/events", response_model=Events, responses=problems(errors.CursorLost))
async def list_own_events(
    query: Annotated[EventQuery, Query()], caller: CanReserve, roost: Roost
) -> Response:
    """What has happened to your reservations, oldest first. Pass `next_cursor` as `after`."""
    return await pages.of_events(roost, query, client=caller.confined_to, only_reservations=True)


@router.get("/upgrades/limits", responses=problems(errors.ServerNotFound, errors.PanelUnavailable))
async def upgrade_limits(
    query: Annotated[ServerQuery, Query()], caller: CanReserve, roost: Roost
) -> replies.Maxima:
    """The largest totals that a server could have on its node."""
    return replies.Maxima(
        **replies.Maxima.fields_of(await roost.reservations.upgrade_limits(query.server, caller))
    )
