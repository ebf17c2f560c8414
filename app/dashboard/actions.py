"""What an admin can do. Each goes through the same service as its API call."""

import asyncio
from datetime import timedelta
from typing import Annotated

from fastapi import Path, Response

from app.admin.circuit import forget_failures
from app.admin.policy import set_drain
from app.api.queries import ReservationPath
from app.api.requests import DEFAULT_TTL_SECONDS, LocationName, Ttl
from app.dashboard.context import Admin, page_router
from app.dashboard.forms import Form, ShortText
from app.db.engine import now
from app.events.feed import Event, record
from app.reservations.commands.edit_move import Move
from app.reservations.commands.extend_cancel import Cancel, Extend
from app.values import Amount, Id

SYNC_PATIENCE = 10  # seconds; a longer read goes on without the page

router = page_router()


class Cancellation(Form):
    reason: ShortText | None = None


class Extension(Form):
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS


class Draining(Form):
    location: LocationName
    drain: bool
    version: Amount | None = None


@router.post("/reservations/{id}/cancel")
async def cancel_hold(held: ReservationPath, visit: Admin) -> Response:
    reason = Cancellation.read(visit.fields).reason
    hold = await visit.services.reservations.change(Cancel(held, visit.caller, reason))
    return visit.done(
        "The hold is cancelled." if hold.status == "cancelled" else "It stays fulfilled."
    )


@router.post("/reservations/{id}/extend")
async def extend_hold(held: ReservationPath, visit: Admin) -> Response:
    ttl = timedelta(seconds=Extension.read(visit.fields).ttl_seconds)
    await visit.services.reservations.change(Extend(held, visit.caller, ttl))
    return visit.done("The hold is extended.")


@router.post("/reservations/{id}/move")
async def move_hold(held: ReservationPath, visit: Admin) -> Response:
    await visit.services.reservations.change(Move(held, visit.caller))
    return visit.done("The hold has moved.")


@router.post("/nodes/{id}/drain")
async def drain_node(node_id: Annotated[Id, Path(alias="id")], visit: Admin) -> Response:
    form, services = Draining.read(visit.fields), visit.services
    view, _ = await services.views.one(form.location)
    await set_drain(
        services.writer,
        view,
        node_id,
        drain=form.drain,
        actor=visit.caller.client,
        version=form.version,
    )
    return visit.done(
        f"The node is {'' if form.drain else 'no longer '}drained.", at=f"node-{node_id}"
    )


@router.post("/nodes/{id}/repaired")
async def close_circuit(node_id: Annotated[Id, Path(alias="id")], visit: Admin) -> Response:
    name = await forget_failures(visit.services.writer, node_id, actor=visit.caller.client)
    return visit.done(f"{name} is no longer a last resort.")


@router.post("/sync")
async def sync_now(visit: Admin) -> Response:
    async with visit.services.database.autocommit() as connection:
        asked = Event("sync.requested", await now(connection), visit.caller.client, None, {})
        await record(connection, [asked])
    try:
        async with asyncio.timeout(SYNC_PATIENCE):
            await visit.services.refresh.full_read()
    except TimeoutError:
        return visit.done("The panel is being read. The figures will follow by themselves.")
    return visit.done("The panel has been read.")
