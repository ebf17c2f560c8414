"""`enforce`: hold first, forward once, then settle the hold by what the panel said."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from urllib.parse import quote

import structlog

from app.errors import ExternalIdInUse, NoCapacity, Refusal, TryLater
from app.gateway.commands import (
    UnknownPort,
    locate,
    only_shrinks,
    provision_for,
    rejection_for,
    resize_for,
)
from app.gateway.deployable import read_offer, size_asked
from app.gateway.events import describe, record_event
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.orders import (
    CreateOrder,
    Deployment,
    read_build,
    read_create,
    read_new_overhead,
    with_allocation,
)
from app.gateway.upstream import NeverSent, NoAnswer, Upstream
from app.panel.records import PanelServer
from app.panel.transport import LOOP_CODE
from app.placement.sizes import Size
from app.provisioning.create_server import ServerMayExist
from app.provisioning.in_flight import Conclude, Forwarded
from app.reconcile.gateway_replies import note_gone, note_ports_taken, note_server
from app.reservations.commands.upgrade import ServerReference
from app.services import Services
from app.web.bodies import LARGEST_BODY

NO_NODE = "NoViableNodeException"
NO_ROOM_TO_GROW = "DisplayException"

NEW_PORT_SECONDS = 3
NO_DELAY = timedelta(0)
# Without the panel's own answer, it may still be about to commit the server.
AFTER_SILENCE = timedelta(seconds=15)

log = structlog.get_logger()


class Enforcer:
    largest_body = LARGEST_BODY

    def __init__(self, roost: Services, upstream: Upstream) -> None:
        self._roost, self._upstream = roost, upstream

    async def create(self, call: Call) -> Reply:
        # Any customer can make a panel key, and only a 200 proves that one is good for this.
        proof = await self._upstream.send(call.reading("/servers", b"per_page=1"))
        if not _is_proof(proof):
            return _as_failure(proof)
        subject = describe("create", None, None)
        try:
            order = read_create(call.body)
            subject = describe("create", order.external_id, order.size)
            forwarded = await self._hold_for(order, call)
        except (Refusal, Rejection) as refusal:
            return await self._refuse(refusal, NO_NODE, subject)
        if isinstance(order.where, Deployment):
            call = replace(call, body=with_allocation(call.body, forwarded.hold.allocations))
        return await self._forward(call, forwarded)

    async def build(self, call: Call, server_id: int) -> Reply:
        proof = await self._upstream.send(call.reading(f"/servers/{server_id}"))
        if (server := proof.server) is None:
            return _as_failure(proof)
        size = forwarded = None
        try:
            size = read_build(call.body, server.size)
            overhead = None
            if "overhead_memory" in server.model_fields_set:  # Other panels ignore it.
                overhead = read_new_overhead(call.body, server.overhead_memory)
            if (overhead or 0) > server.overhead_memory or not only_shrinks(server.size, size):
                forwarded = await self._hold_increase(server, size, overhead)
        except (Refusal, Rejection) as refusal:
            subject = describe("build", server.external_id, size) | {"server_id": server.id}
            return await self._refuse(refusal, NO_ROOM_TO_GROW, subject)
        return await self._forward(call, forwarded, resized_from=server.size)

    async def deployable(self, call: Call) -> Reply:
        reply = await self._upstream.send(call)
        if reply.error_code == NO_NODE:  # It ends a paid order just as Roost's own refusal would.
            full = NoCapacity("The panel itself has no node with room.", limited_by=[])
            await self._refuse(full, NO_NODE, describe("deployable", None, size_asked(call)))
        if (offer := read_offer(call, reply)) is None:
            return reply if reply.status != 200 else _as_failure(reply)
        try:
            return offer.narrowed(*await self._roost.views.all())
        except Refusal as refusal:
            answer = await self._refuse(refusal, NO_NODE, describe("deployable", None, offer.size))
            return offer.listing([]) if answer.status == 400 and offer.is_pelicans else answer

    async def _hold_for(self, order: CreateOrder, call: Call) -> Forwarded:
        try:
            command = await provision_for(self._roost, order)
        except UnknownPort:  # It may be new: no poll shows ports.
            with suppress(TimeoutError, TryLater):
                async with asyncio.timeout(NEW_PORT_SECONDS):
                    await self._roost.refresh.full_read()
            command = await provision_for(self._roost, order)
        try:
            return await self._roost.reservations.run(command, command.target.location_ids)
        except ServerMayExist as doubt:
            absent = await self._look_up(call, order.external_id or "", doubt.server_id)
            command = replace(command, known_absent=absent)
            return await self._roost.reservations.run(command, command.target.location_ids)

    async def _hold_increase(
        self, server: PanelServer, size: Size, overhead: int | None
    ) -> Forwarded | None:
        await note_server(self._roost.writer, server)
        if (found := await locate(self._roost, server.id)) is None:  # deleted this moment
            raise ServerReference(server.id).not_found()
        return await self._roost.reservations.run(*resize_for(found, size, overhead))

    async def _look_up(self, call: Call, external_id: str, server_id: int | None) -> bool:
        """Whether the server is absent. Billing systems delete and retry faster than polls see."""
        path = f"/servers/{server_id or 'external/' + quote(external_id, safe='')}"
        reply = await self._upstream.send(call.reading(path))
        absent = (reply.status, reply.error_code) == (404, "NotFoundHttpException")
        if absent and server_id:
            await note_gone(self._roost.writer, server_id)
        elif reply.server:
            await note_server(self._roost.writer, reply.server)
        return absent

    async def _forward(
        self, call: Call, forwarded: Forwarded | None, resized_from: Size | None = None
    ) -> Reply:
        try:
            reply = await self._upstream.send(call)
            look_up_in = _doubt_after(reply)
        except NeverSent as failure:
            reply, look_up_in = failure.to_reply(), None
        except NoAnswer as failure:
            reply, look_up_in = failure.to_reply(), AFTER_SILENCE

        writer, ports = self._roost.writer, forwarded.hold.allocations if forwarded else ()
        with _left_to_the_look_up():
            if server := reply.server:
                await note_server(writer, server, resized_from=resized_from, ports=ports)
            if forwarded:
                if look_up_in is None and forwarded.was_in_doubt and not server:
                    look_up_in = AFTER_SILENCE  # The refusal may be because the first call worked.
                hold, earlier = forwarded.hold, forwarded.earlier
                deadline = earlier.expires_at if earlier else None
                ending = Conclude(hold, look_up_in, reply.blames_wings, deadline)
                await self._roost.reservations.run(ending, [hold.location_id])
                if ports and reply.refuses_a_port:  # as when a customer has claimed it
                    await note_ports_taken(writer, hold.node_id, ports)
        return reply

    async def _refuse(
        self, refusal: Refusal | Rejection, no_room: str, subject: dict[str, object]
    ) -> Reply:
        rejection = rejection_for(refusal, no_room=no_room)
        if not isinstance(refusal, ExternalIdInUse):  # That buyer has a server, or is getting one.
            limited_by = refusal.members.get("limited_by") if isinstance(refusal, Refusal) else None
            data = subject | {"status": rejection.status, "detail": rejection.detail}
            log.warning("The gateway refused a call.", **data)
            with suppress(TryLater):
                await record_event(
                    self._roost.database, "refused", data | {"limited_by": limited_by}
                )
        return rejection.to_reply()


def _is_proof(reply: Reply) -> bool:
    return reply.status == 200 and isinstance(reply.document, dict) and "data" in reply.document


def _as_failure(reply: Reply) -> Reply:
    """A 200 from a login page must not reach a billing module, which would take it for success."""
    if reply.status >= 300:
        return reply
    detail = "Roost got an answer that is not the panel's. Check ROOST_PANEL_URL."
    return Rejection(502, "HttpException", detail).to_reply()


def _doubt_after(reply: Reply) -> timedelta | None:
    """When to look up what became of the call; None if the reply settles it."""
    if reply.server or reply.error_code == LOOP_CODE:
        return None
    if 400 <= reply.status < 500 and not reply.blames_wings:
        return None
    return NO_DELAY if reply.error_code or reply.status < 400 else AFTER_SILENCE


@contextmanager
def _left_to_the_look_up() -> Iterator[None]:
    """The panel has answered, and the caller must hear that whatever has become of the database."""
    try:
        yield
    except TryLater:
        log.warning("The gateway could not record a reply. The next read of the panel will.")
    except Exception:
        log.exception("The gateway could not record a reply. The next read of the panel will.")
