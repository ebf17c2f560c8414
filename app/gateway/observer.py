"""`observe`: forward every call as it came, and record what `enforce` would have done."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from app.errors import ExternalIdInUse, NoCapacity, Refusal, TryLater
from app.gateway.deployable import NodeSearch
from app.gateway.events import describe, record_event
from app.gateway.form import Form
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.node_list import NodeList
from app.gateway.overselling import was_oversold
from app.gateway.panel_kind import KindCache
from app.gateway.parsing import read_create, read_resize
from app.gateway.upstream import Upstream
from app.placement.sizes import Size
from app.provisioning.dry_run import DryRun, remove_shadow
from app.reconcile.gateway_replies import ServerSeen, note
from app.services import Services
from app.web.bodies import LARGEST_BODY

LONGEST_DELAY = 0.75  # seconds, before a call and again after it; WHMCS allows five in all
LONGEST_OVERLAP = 10  # seconds, by when a poll has found the servers of slower calls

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
    is_about_a_field: bool = False  # Under `enforce`, the panel's own objection would come first.

    def placed(self, result: DryRun) -> None:
        self.would = "pass" if result.node_id is None else "place"
        self.node_id, self.shadow_id = result.node_id, result.shadow_id

    def refused(self, refusal: Refusal | Rejection) -> None:
        self.detail, self.is_about_a_field = refusal.detail, isinstance(refusal, Rejection)
        if isinstance(refusal, NoCapacity):
            self.limited_by = refusal.members["limited_by"]
        if not isinstance(refusal, ExternalIdInUse):  # That would take a look-up to judge.
            self.would = "refuse"


class Observer:
    largest_body = 16 * 2**20  # Generous, since observing should refuse nothing.
    needs_proof = False

    def __init__(self, roost: Services, upstream: Upstream) -> None:
        self._roost, self._upstream = roost, upstream
        self._kind = KindCache(roost.database)
        self._background: set[asyncio.Task[Any]] = set()
        self._unnoted: set[asyncio.Event] = set()  # for each call whose server is not yet mirrored

    async def create(self, call: Call) -> Reply:
        return await self._watch(call, self._judge_create(call))

    async def build(self, call: Call, server_id: int) -> Reply:
        return await self._watch(call, self._judge_build(call, server_id))

    async def deployable(self, call: Call) -> Reply:
        reply = await self._upstream.send(call)
        if len(call.body) <= LARGEST_BODY and (listed := NodeList.read(call, reply)):
            await self._briefly(self._judge_list(listed))
        return reply

    async def _watch(self, call: Call, judging: Coroutine[Any, Any, Verdict]) -> Reply:
        verdict = await self._briefly(judging)
        self._unnoted.add(noted := asyncio.Event())
        try:
            reply = await self._upstream.send(call)
        except Rejection as failure:
            reply = failure.to_reply()
        await self._briefly(self._conclude(verdict, reply, noted))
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
            order = read_create(_form(call), pelican=await self._kind.is_pelican())
            verdict.external_id, verdict.size = order.external_id, order.size
            verdict.placed(await self._roost.provisioning.try_create(order))
        except (Refusal, Rejection) as refusal:
            verdict.refused(refusal)
        return verdict

    async def _judge_build(self, call: Call, server_id: int) -> Verdict:
        verdict = Verdict("build")
        try:
            if found := await self._roost.provisioning.look_ups.locate(server_id):
                server = found.server
                verdict.external_id, verdict.resized_from = server.external_id, server.size
                order = read_resize(_form(call), server.size, server.overhead_memory)
                verdict.size = order.size
                verdict.placed(await self._roost.provisioning.try_resize(found, order))
        except (Refusal, Rejection) as refusal:
            verdict.refused(refusal)
        return verdict

    async def _judge_list(self, listed: NodeList) -> None:
        search = NodeSearch.read(listed.form, pelican=await self._kind.is_pelican())
        verdict = Verdict("deployable", "pass", size=search.size)
        try:
            views, freshness = await self._roost.views.all()
            search.best_first(views, freshness, search.candidates(views))
        except Refusal as refusal:
            verdict.refused(refusal)
        await self._record(verdict, listed.reply)

    async def _conclude(
        self, judged: Awaitable[Verdict], reply: Reply, noted: asyncio.Event
    ) -> None:
        try:
            verdict = await judged
            if server := reply.server:
                await note(self._roost.writer, ServerSeen(server, verdict.resized_from))
            async with self._roost.database.autocommit() as connection:
                await remove_shadow(connection, verdict.shadow_id)
        finally:
            noted.set()
            self._unnoted.discard(noted)
        may_not_write = reply.status in (401, 403) and not reply.blames_wings
        if not may_not_write:
            await self._record(verdict, reply)

    async def _record(self, verdict: Verdict, reply: Reply) -> None:
        server, oversold = reply.server, False
        if server and verdict.would != "pass":
            await self._let_overlapping_calls_end()
            oversold = await was_oversold(self._roost, server, resized_from=verdict.resized_from)
        is_the_panels_to_refuse = reply.is_refusal and verdict.is_about_a_field
        data = describe(verdict.call, verdict.external_id, verdict.size) | {
            "would": "pass" if is_the_panels_to_refuse else verdict.would,
            "would_node_id": verdict.node_id,
            "limited_by": verdict.limited_by,
            "detail": verdict.detail,
            "panel_status": reply.status,
            "server_id": server and server.id,
            "node_id": server and server.node,
            "elsewhere": bool(server and verdict.node_id and verdict.node_id != server.node),
            "oversold": oversold,
        }
        await record_event(self._roost.database, "observed", data)

    async def _let_overlapping_calls_end(self) -> None:
        """The panel may have made their servers first, so those must be in the mirror."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_OVERLAP):
                for noted in list(self._unnoted):
                    await noted.wait()


def _form(call: Call) -> Form:
    if len(call.body) > LARGEST_BODY:
        raise Rejection(413, "HttpException", "The body is too large to judge.")
    return Form(call)
