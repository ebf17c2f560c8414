"""The routes that make reservations. Each takes an `Idempotency-Key`."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import BaseModel

from app import errors
from app.api import replies
from app.api.access import CanReserve, Roost, wait_for_poll
from app.api.fast_route import FastRoute
from app.api.json_route import JsonRoute
from app.api.queries import FreshQuery
from app.api.requests import NewBatch, NewReservation, NewUpgrade
from app.keys.roles import Caller
from app.reservations.commands.create import CreateHolds
from app.reservations.idempotency import Attempt
from app.reservations.service import Created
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


def _responses(reply: type[BaseModel], *refusals: type[errors.Refusal]) -> dict[int | str, Any]:
    replay = {"model": reply, "description": "A repeat, marked `Idempotent-Replayed: true`."}
    shared = errors.NoCapacity, errors.TooManyHolds, errors.IdempotencyKeyReused
    return {200: replay, **problems(*shared, *refusals, errors.PanelUnavailable)}


@fast_router.post(
    "/reservations",
    status_code=201,
    responses=_responses(replies.Reservation, errors.LocationNotFound, errors.ExternalIdInUse),
)
async def create_reservation(
    body: NewReservation, query: Fresh, caller: CanReserve, key: Key, roost: Roost, out: Response
) -> replies.Reservation:
    """Hold room for one server until the hold is confirmed, is cancelled or expires."""
    attempt = await _prepare(roost, caller, key, body.fingerprint("hold"), query)
    [hold] = _replies(
        await roost.reservations.hold(CreateHolds(caller.client, [body.to_order()]), attempt), out
    )
    return hold


@router.post(
    "/reservation-batches",
    status_code=201,
    responses=_responses(replies.Batch, errors.LocationNotFound, errors.ExternalIdInUse),
)
async def create_batch(
    body: NewBatch, query: Fresh, caller: CanReserve, key: Key, roost: Roost, out: Response
) -> replies.Batch:
    """Hold a whole cart, or none of it."""
    attempt = await _prepare(roost, caller, key, body.fingerprint("cart"), query)
    made = await roost.reservations.hold(body.to_command(caller.client), attempt)
    return replies.Batch(items=_replies(made, out))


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
    [hold] = _replies(await roost.reservations.upgrade(body.to_command(caller), attempt), out)
    return hold


async def _prepare(
    roost: Services, caller: Caller, key: str | None, fingerprint: str, query: FreshQuery
) -> Attempt | None:
    """Wait for a poll if one was asked for, and return what identifies a repeat of the request."""
    attempt = Attempt(caller.client, key, fingerprint) if key else None
    # A repeat must be answered even while the panel is out.
    fresh = query.fresh and not await roost.reservations.has_answered(attempt)
    await wait_for_poll(roost, caller, fresh=fresh)
    return attempt


def _replies(made: Created, response: Response) -> list[replies.Reservation]:
    if made.replayed:
        response.status_code = 200
        response.headers["Idempotent-Replayed"] = "true"
    return [replies.Reservation.of(hold) for hold in made.reservations]
