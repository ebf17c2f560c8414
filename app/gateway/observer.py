"""`observe`: forward every call as it came, and record what `enforce` would have done."""

import asyncio
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from app.errors import ExternalIdInUse, NoCapacity, Refusal, TryLater
from app.gateway.deployable import Offer, read_offer
from app.gateway.events import describe, record_event
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.parsing import read_create, read_resize
from app.gateway.upstream import Upstream
from app.panel.records import PanelServer
from app.placement.sizes import RESOURCES, Size
from app.provisioning.dry_run import DryRun, remove_shadow
from app.reconcile.gateway_replies import ServerSeen, note
from app.services import Services

LONGEST_DELAY = 0.75  # seconds, before a call and again after it; WHMCS allows five in all

T = TypeVar("T")

log = structlog.get_logger()


@dataclass(slots=True)
class Verdict:
    """What `enforce` would have done: `place`, `pass`, `refuse`, or `unknown`."""

    call: str
    would: str = "unknown"
    external_id: str | None = None
    size: Size | None = None
    node_id: int | None = None
    limited_by: list[str] = field(default_factory=list)
    detail: str | None = None
    shadow_id: int | None = None
    resized_from: Size | None = None

    def placed(self, result: DryRun) -> None:
        self.would = "pass" if result.node_id is None else "place"
        self.node_id, self.shadow_id = result.node_id, result.shadow_id

    def refused(self, refusal: Refusal | Rejection) -> None:
        self.detail = refusal.detail
        if isinstance(refusal, NoCapacity):
            self.limited_by = refusal.members["limited_by"]
        if not isinstance(refusal, ExternalIdInUse):  # That would take a look-up to judge.
            self.would = "refuse"


class Observer:
    largest_body = 16 * 2**20  # Generous, since observing should refuse nothing.

    def __init__(self, roost: Services, upstream: Upstream) -> None:
        self._roost, self._upstream = roost, upstream
        self._background: set[asyncio.Task[Any]] = set()

    async def create(self, call: Call) -> Reply:
        return await self._watch(call, self._judge_create(call))

    async def build(self, call: Call, server_id: int) -> Reply:
        return await self._watch(call, self._judge_build(call, server_id))

    async def deployable(self, call: Call) -> Reply:
        reply = await self._upstream.send(call)
        if offer := read_offer(call, reply):
            await self._briefly(self._record(self._judge_offer(offer), reply))
        return reply

    async def _watch(self, call: Call, judging: Coroutine[Any, Any, Verdict]) -> Reply:
        verdict = await self._briefly(judging)
        try:
            reply = await self._upstream.send(call)
        except Rejection as failure:
            reply = failure.to_reply()
        await self._briefly(self._record(verdict, reply))
        return reply

    async def _briefly(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work, and wait a moment for it. A slow or dead database must not delay an order."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task], timeout=LONGEST_DELAY)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            trace = None if isinstance(error, TryLater) else error
            log.warning("The gateway passed a call on, but could not record it.", exc_info=trace)

    async def _judge_create(self, call: Call) -> Verdict:
        verdict = Verdict("create")
        try:
            order = read_create(call.body)
            verdict.external_id, verdict.size = order.external_id, order.size
            verdict.placed(await self._roost.provisioning.try_create(order))
        except (Refusal, Rejection) as refusal:
            verdict.refused(refusal)
        return verdict

    async def _judge_build(self, call: Call, server_id: int) -> Verdict:
        verdict = Verdict("build")
        try:
            if found := await self._roost.provisioning.locate(server_id):
                server = found.server
                verdict.external_id, verdict.resized_from = server.external_id, server.size
                order = read_resize(call.body, server.size, server.overhead_memory)
                verdict.size = order.size
                verdict.placed(await self._roost.provisioning.try_resize(found, order))
        except (Refusal, Rejection) as refusal:
            verdict.refused(refusal)
        return verdict

    async def _judge_offer(self, offer: Offer) -> Verdict:
        verdict = Verdict("deployable", size=offer.size)
        try:
            offer.narrowed(*await self._roost.views.all())
            verdict.would = "pass"
        except Refusal as refusal:
            verdict.refused(refusal)
        return verdict

    async def _record(self, judged: Awaitable[Verdict], reply: Reply) -> None:
        verdict = await judged
        if server := reply.server:
            await note(self._roost.writer, ServerSeen(server, verdict.resized_from))
        async with self._roost.database.autocommit() as connection:
            await remove_shadow(connection, verdict.shadow_id)
        if not _got_past_the_key(reply):
            return
        elsewhere = bool(server and verdict.node_id and verdict.node_id != server.node)
        short = not set(RESOURCES).isdisjoint(verdict.limited_by)
        data = describe(verdict.call, verdict.external_id, verdict.size) | {
            "would": verdict.would,
            "would_node_id": verdict.node_id,
            "limited_by": verdict.limited_by,
            "detail": verdict.detail,
            "panel_status": reply.status,
            "server_id": server and server.id,
            "node_id": server and server.node,
            "elsewhere": elsewhere,
            "oversold": bool(server and (short or (elsewhere and await self._overfills(server)))),
        }
        await record_event(self._roost.database, "observed", data)

    async def _overfills(self, server: PanelServer) -> bool:
        views, _ = await self._roost.views.all()
        nodes = filter(None, (view.node(server.node) for view in views))
        return any(node.overfull_in(node.policy.charge(server.size)) for node in nodes)


def _got_past_the_key(reply: Reply) -> bool:
    """Strangers must not be able to fill the report."""
    refused_for_room = reply.status == 400 and str(reply.error_code).startswith("NoViable")
    return reply.status < 300 or reply.status == 422 or refused_for_room or reply.blames_wings
