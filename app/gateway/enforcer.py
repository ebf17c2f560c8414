"""`enforce`: have the order provisioned, and answer as the panel would."""

from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

import structlog

from app.errors import ExternalIdInUse, NoCapacity, Refusal, TryLater
from app.gateway.deployable import NodeSearch
from app.gateway.events import describe, record_event
from app.gateway.form import Form, MalformedJson
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.node_list import NodeList
from app.gateway.panel_kind import KindCache
from app.gateway.parsing import (
    HopelessDeploy,
    has_usual_deploy,
    read_create,
    read_resize,
    routed,
)
from app.gateway.refusals import rejection_for
from app.gateway.trial import Trial
from app.gateway.upstream import NeverSent, NoAnswer, Upstream
from app.provisioning.calls import CallUnderWay
from app.provisioning.named_ports import PortsTaken
from app.provisioning.sender import Route
from app.provisioning.service import Outcome
from app.reservations.commands.upgrade import ServerReference
from app.services import Services
from app.web.bodies import LARGEST_BODY

_LOGGED = {"refused": "The gateway refused a call.", "failed": "An order failed on its node."}

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Sender:
    upstream: Upstream
    form: Form

    async def send(self, route: Route | None = None) -> Reply:
        return await self._ask(routed(self.form, route) if route else self.form.call)

    async def look_up(self, server: ServerReference) -> Reply:
        name = server.server_id or "external/" + quote(server.external_id or "", safe="")
        return await self._ask(self.form.call.reading(f"/servers/{name}"))

    async def _ask(self, call: Call) -> Reply:
        try:
            return await self.upstream.send(call)
        except NeverSent as failure:
            return replace(failure.to_reply(), delivery="never_sent")
        except NoAnswer as failure:
            return replace(failure.to_reply(), delivery="unanswered")


class Enforcer:
    """Whatever Roost has against a call, the panel's own objection comes first."""

    largest_body = LARGEST_BODY
    needs_proof = True

    def __init__(self, roost: Services, upstream: Upstream) -> None:
        self._roost, self._upstream = roost, upstream
        self._kind = KindCache(roost.database)

    async def create(self, call: Call) -> Reply:
        subject, is_usual = describe("create", None, None), False
        try:
            form = Form(call)
        except MalformedJson as malformed:
            return await self._objection(Trial.of_malformed(call), malformed, subject)
        try:
            pelican = await self._kind.is_pelican()
            is_usual = has_usual_deploy(form, pelican=pelican)
            order = read_create(form, pelican=pelican)
            subject = describe("create", order.external_id, order.size)
            if form.members("deploy") and not is_usual:
                trial = Trial.of_create(form, deploy_is_valid=False)
                if objection := await trial.objection(self._upstream):
                    return objection
            outcome = await self._roost.provisioning.create(order, _Sender(self._upstream, form))
        except (Refusal, Rejection) as refusal:
            trial = Trial.of_create(form, deploy_is_valid=is_usual)
            return await self._objection(trial, refusal, subject)
        if outcome.answer.blames_wings:
            await self._report("failed", subject | _describe_failure(outcome))
        return outcome.answer

    async def build(self, call: Call, server_id: int) -> Reply:
        found = await self._upstream.send(call.reading(f"/servers/{server_id}"))
        if (server := found.server) is None:
            return found.as_failure()
        subject = describe("build", server.external_id, None) | {"server_id": server.id}
        try:
            form = Form(call)
        except MalformedJson as malformed:
            return await self._objection(Trial.of_malformed(call), malformed, subject)
        has_overhead = "overhead_memory" in server.model_fields_set
        try:
            order = read_resize(form, server.size, server.overhead_memory if has_overhead else None)
            subject |= order.size._asdict()
            sender = _Sender(self._upstream, form)
            return await self._roost.provisioning.resize(server, order, sender)
        except (Refusal, Rejection) as refusal:
            return await self._objection(Trial.of_build(form, server), refusal, subject)

    async def deployable(self, call: Call) -> Reply:
        reply = await self._upstream.send(call)
        if (listed := NodeList.read(call, reply)) is None:
            return reply.as_failure()
        subject, pelican = describe("deployable", None, None), False
        try:
            pelican = await self._kind.is_pelican()
            search = NodeSearch.read(listed.form, pelican=pelican)
            subject = describe("deployable", None, search.size)
            return await self._offer(search, listed, pelican)
        except Refusal as refusal:  # It ends a paid order, even if the panel had no node either.
            answer = await self._refuse(refusal, subject)
            if isinstance(refusal, NoCapacity) and pelican:
                return listed.showing([], pelican=pelican)
            return answer

    async def _offer(self, search: NodeSearch, listed: NodeList, pelican: bool) -> Reply:
        views, freshness = await self._roost.views.all()
        candidates = search.candidates(views)
        # No poll shows ports, so staff may have added some since the last full read.
        outdated = {node.id for node in candidates.values() if listed.has_new_ports(node)}
        if outdated := outdated.union(search.lacking_only_ports(candidates.values())):
            await self._roost.provisioning.look_ups.reread_ports(outdated)
            views, freshness = await self._roost.views.all()
        nodes = search.best_first(views, freshness, candidates.keys() | listed.entries.keys())
        failure = await listed.add(nodes, search.size, self._upstream)
        if shown := [node for node in nodes if node.id in listed.entries]:
            return listed.showing(shown, pelican=pelican)
        if failure:
            return failure
        raise NoCapacity("The last room has just been taken in the panel.", limited_by=[])

    async def _objection(
        self, trial: Trial, refusal: Refusal | Rejection, subject: dict[str, object]
    ) -> Reply:
        """The panel's objection to the call, or failing that, Roost's own."""
        objection = await trial.objection(self._upstream)
        if objection is None:
            return await self._refuse(refusal, subject)
        # Nothing is wrong with an order whose port another has just taken, so staff are told.
        if isinstance(refusal, PortsTaken) and refusal.node_ids and objection.refuses_a_port:
            await self._refuse(refusal, subject)
        return objection

    async def _refuse(self, refusal: Refusal | Rejection, subject: dict[str, object]) -> Reply:
        rejection = rejection_for(refusal, call=str(subject["call"]))
        # No order is lost if its buyer has a server or is getting one, or if none could be made.
        if not isinstance(refusal, ExternalIdInUse | CallUnderWay | HopelessDeploy):
            limited_by = refusal.members.get("limited_by") if isinstance(refusal, Refusal) else None
            data = subject | {"status": rejection.status, "detail": rejection.detail}
            await self._report("refused", data | {"limited_by": limited_by})
        return rejection.to_reply()

    async def _report(self, outcome: str, data: dict[str, object]) -> None:
        """Record an order that billing will not get, which raises an alert."""
        log.warning(_LOGGED[outcome], **data)
        with suppress(TryLater):
            await record_event(self._roost.database, outcome, data)


def _describe_failure(outcome: Outcome[Reply]) -> dict[str, object]:
    detail, refusal = "Wings failed on every node that was tried.", outcome.stopped_by
    return {
        "status": outcome.answer.status,
        "detail": f"{detail} No other node could take it. {refusal.detail}" if refusal else detail,
        "stopped_by": refusal and refusal.code,
    }
