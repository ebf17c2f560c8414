"""`enforce`: prove the caller's key, have the order provisioned, and answer as the panel would."""

from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

import structlog

from app.errors import ExternalIdInUse, NoCapacity, Refusal, TryLater
from app.gateway.deployable import read_offer, size_asked
from app.gateway.events import describe, record_event
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.parsing import read_create, read_resize, routed
from app.gateway.refusals import rejection_for
from app.gateway.upstream import NeverSent, NoAnswer, Upstream
from app.provisioning.calls import CallUnderWay
from app.provisioning.sender import Route
from app.reservations.commands.upgrade import ServerReference
from app.services import Services
from app.web.bodies import LARGEST_BODY

NO_NODE = "NoViableNodeException"
NO_ROOM_TO_GROW = "DisplayException"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Sender:
    upstream: Upstream
    call: Call

    async def send(self, route: Route | None = None) -> Reply:
        body = routed(self.call.body, route) if route else self.call.body
        return await self._ask(replace(self.call, body=body))

    async def _ask(self, call: Call) -> Reply:
        try:
            return await self.upstream.send(call)
        except NeverSent as failure:
            return replace(failure.to_reply(), delivery="never_sent")
        except NoAnswer as failure:
            return replace(failure.to_reply(), delivery="unanswered")

    async def look_up(self, server: ServerReference) -> Reply:
        name = server.server_id or "external/" + quote(server.external_id or "", safe="")
        return await self._ask(self.call.reading(f"/servers/{name}"))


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
            return await self._roost.provisioning.create(order, _Sender(self._upstream, call))
        except (Refusal, Rejection) as refusal:
            return await self._refuse(refusal, NO_NODE, subject)

    async def build(self, call: Call, server_id: int) -> Reply:
        proof = await self._upstream.send(call.reading(f"/servers/{server_id}"))
        if (server := proof.server) is None:
            return _as_failure(proof)
        has_overhead, size = "overhead_memory" in server.model_fields_set, None
        try:
            order = read_resize(
                call.body, server.size, server.overhead_memory if has_overhead else None
            )
            size, sender = order.size, _Sender(self._upstream, call)
            return await self._roost.provisioning.resize(server, order, sender)
        except (Refusal, Rejection) as refusal:
            subject = describe("build", server.external_id, size) | {"server_id": server.id}
            return await self._refuse(refusal, NO_ROOM_TO_GROW, subject)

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

    async def _refuse(
        self, refusal: Refusal | Rejection, no_room: str, subject: dict[str, object]
    ) -> Reply:
        rejection = rejection_for(refusal, no_room=no_room)
        # Such a buyer has a server, or is getting one.
        if not isinstance(refusal, ExternalIdInUse | CallUnderWay):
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
