"""A billing module's creates and resizes, through the gateway.

A module is not told where its order was placed. So what it did to the room is worked out from the
writes that reached the panel: each surely had its room from its arrival until it was answered, and
may have had it from the start of the call until Roost is seen to have settled that.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from random import Random

import asyncpg

from benchmarks.shop import server_order
from benchmarks.soak.courier import GIVE_UP_SECONDS, Courier
from benchmarks.soak.faults import comes_true
from benchmarks.soak.host import Host, Tenant
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Document, Reply, Request
from benchmarks.soak.ledger.room import NEVER, Amounts, Room, Span, Stay, Wish
from benchmarks.soak.ledger.sales import SIZE, Sale
from benchmarks.soak.panel_writes import Script, Write
from benchmarks.soak.shop import Shop
from benchmarks.soak.stage import Postgres

ROOT = "/api/application"
MOST_NODES = 3  # that one call tries
_FEATURES = {"databases": 0, "allocations": 0, "backups": 0}
_WINGS_FAILED = ("DaemonConnectionException", "ConnectionException")
_CAUSES_OF_503 = {"busy", "panel_unavailable", "database_unavailable"}
_STOPPED_BY = """
    SELECT data ->> 'stopped_by' FROM events
    WHERE reservation_id IS NULL AND type = 'gateway.failed' AND data ->> 'external_id' = $1
"""


class Billing:
    def __init__(
        self,
        courier: Courier,
        host: Host,
        shop: Shop,
        room: Room,
        findings: Findings,
        postgres: Postgres,
    ) -> None:
        self._postgres = postgres
        self._courier, self._host, self._panel = courier, host, host.panel
        self._shop, self._room, self._findings = shop, room, findings

    async def create(
        self, random: Random, name: str, order: Document, sale: Sale | None = None
    ) -> Tenant | None:
        """Order a server, for a paid hold if one is given. The shop may cancel that meanwhile."""
        script, subject = self._script(random), sale.id if sale else name
        cancels = sale is not None and random.random() < 0.2
        script.gate = threading.Event() if cancels else None
        wanted = _amounts(order, ports=len(sale.port_ids) if sale else 1)
        nodes, member = self._room.nodes_in(order["location"]), order.get("member")
        wish = Wish(wanted, nodes, subject, member)
        request = Request("POST", f"{ROOT}/servers", self._order(name, order), gateway=True)
        async with self._calling({name: script}, order["external_id"] or "") as unsettled:
            began, sending = time.time(), asyncio.create_task(self._send(request, script))
            if sale and script.gate:
                await self._cancel_in_flight(sale, script, sending)
            replies = [await sending]
            if not _is_clear(replies[0]) and order["external_id"]:  # Staff run it again.
                replies.append(await self._send(request, script))
            if not all(map(_is_clear, replies)):  # Room may be claimed for a write that never came.
                unsettled += (
                    Stay(at, wanted, began, subject=subject, member=member) for at in nodes
                )
            tenant = self._enter_creates(script, wish, began, unsettled)
            if sale and tenant:
                sale.hand_over(tenant.stays[0].sure_from, unsettled)
            if len(replies) == 1 and replies[0] and not tenant:
                await self._judge_failure(replies[0], script, wish, began)
        return tenant

    async def resize(
        self, random: Random, name: str, tenant: Tenant, sizes: list[Document], sale: Sale | None
    ) -> bool:
        """Send a build call for each size, the next as soon as the last has reached the panel."""
        server, had, subject = tenant.server, tenant.size, sale.id if sale else name
        scripts = {f"{name}-{n}": Script() for n in range(len(sizes))}
        scripts[f"{name}-0"] = self._script(random) if len(sizes) == 1 else Script(delay=1)
        async with self._calling(scripts, str(server.id)) as unsettled:
            began, calls = time.time(), []
            for (key, script), size in zip(scripts.items(), sizes, strict=True):
                body = {"name": key, "allocation": server.allocation_id, **_build(size)}
                request = Request("PATCH", f"{ROOT}/servers/{server.id}/build", body, gateway=True)
                calls.append(call := asyncio.create_task(self._send(request, script)))
                await _arrival(script, call)
            replies = await asyncio.gather(*calls)
            for size in sizes:  # Its totals may be claimed, and the panel's sums be charged too.
                unsettled += (Stay(server.node_id, Amounts(**size), began) for _ in range(2))
            writes = [write for script in scripts.values() for write in script.writes]
            for write in sorted(writes, key=lambda write: write.released_at):
                self._enter_resize(write, tenant, subject, unsettled)
            done = [write for write in writes if write.server_id]
            if sale and done:
                sale.hand_over(done[0].released_at, unsettled)
            if len(sizes) == 1 and (reply := replies[0]) and reply.status == 400:
                added = Amounts(*(max(0, sizes[0][each] - getattr(had, each)) for each in SIZE))
                unsettled.clear()
                self._room.refused(Wish(added, [server.node_id], subject), reply.span)
        self._shop.tally["servers resized through the gateway"] += len(done)
        return bool(done)

    def _script(self, random: Random) -> Script:
        delay = random.uniform(0.3, 2) if random.random() < 0.3 else 0
        return Script(delay, loses_reply=random.random() < 0.05)

    def _order(self, name: str, order: Document) -> Document:
        place = "tags" if self._panel.is_pelican else "locations"
        deploy = {place: [order["location"]], "dedicated_ip": False, "port_range": []}
        return server_order(
            name=name, external_id=order["external_id"], deploy=deploy, **_build(order)
        )

    @asynccontextmanager
    async def _calling(self, scripts: dict[str, Script], key: str) -> AsyncIterator[list[Stay]]:
        """Yields a list for the stays that may last until Roost has settled the call."""
        self._host.writes.scripts.update(scripts)
        with self._room.awaiting_answer(), self._host.calls.under_way(key) as unsettled:
            yield unsettled
        for name in scripts:
            del self._host.writes.scripts[name]

    async def _send(self, request: Request, script: Script) -> Reply | None:
        """Returns once the panel has finished with whatever reached it."""
        reply = await self._courier.try_once(request, GIVE_UP_SECONDS)
        if not _is_clear(reply):
            await asyncio.sleep(0.5)  # for a write that a dying replica had just sent
        await comes_true(lambda: script.is_idle)
        tally = self._shop.tally
        tally["operations"] += 1
        tally["writes carried out" if reply and reply.status < 300 else "writes refused"] += 1
        tally["slow writes"] += bool(script.delay and script.writes)
        if reply:
            is_shaped = reply.status != 500 or reply.panel_code in _WINGS_FAILED
            said = f"{request} answered {reply.status} {reply.document}"
            self._findings.check(Promise.NO_ERROR, is_shaped, said)
        return reply

    async def _cancel_in_flight(
        self, sale: Sale, script: Script, sending: asyncio.Task[Reply | None]
    ) -> None:
        assert script.gate is not None
        await _arrival(script, sending)
        script.delay = 1.5  # for others to take the room, if they can
        if sale.member:  # A cart's rule does not bind the server of an item that was cancelled.
            sale.member.rule.excuse(time.time())
        try:
            await self._shop.cancel(sale, maybe_built=True)
        finally:
            script.gate.set()
        self._shop.tally["cancels in flight"] += bool(script.writes)

    def _enter_creates(
        self, script: Script, wish: Wish, began: float, unsettled: list[Stay]
    ) -> Tenant | None:
        tenants, (wanted, _, subject, member) = [], wish
        for write in script.writes:
            given = write.call.body["allocation"]
            port_ids = frozenset([given["default"], *given["additional"]])
            node_id = self._node_of(write)
            stay = Stay(node_id, wanted._replace(ports=len(port_ids)), began, subject=subject)
            stay.port_ids, stay.owner, stay.sure_from = port_ids, subject, write.arrived_at
            stay.member = member
            # A poll that sees the panel's sums grow may charge them beside the claim for a while.
            unsettled.append(Stay(node_id, stay.amounts, write.released_at))
            if write.server_id:
                server = self._panel.servers[write.server_id]
                tenants.append(Tenant(server, [self._room.add(stay)], member))
            else:
                stay.sure_until = write.answered_at
                unsettled.append(stay)
        tally = self._shop.tally
        tally["servers made through the gateway"] += len(tenants)
        tally["orders that failed over"] += len(set(map(self._node_of, script.writes))) > 1
        self._findings.check(Promise.COUNTED_ONCE, len(tenants) < 2, f"{subject} has two servers")
        return tenants[0] if tenants else None

    def _node_of(self, write: Write) -> int:
        return self._panel.allocations[write.call.body["allocation"]["default"]].node_id

    async def _judge_failure(self, reply: Reply, script: Script, wish: Wish, began: float) -> None:
        """An order fails only for lack of room, on the nodes that have not already failed it."""
        if reply.status == 400:
            self._room.refused(wish, reply.span)
            return
        tried = set(map(self._node_of, script.writes))
        external_id = script.writes and script.writes[0].call.body["external_id"]
        could_go_on = external_id and len(tried) < MOST_NODES and self._host.fault_ends_at < began
        if reply.panel_code in _WINGS_FAILED and could_go_on:
            # Its reply is the panel's, so only the event can tell that Roost's would have been 503.
            with suppress(OSError, asyncpg.PostgresError):
                causes = await self._postgres.fetch(_STOPPED_BY, external_id)
                if _CAUSES_OF_503.intersection(causes):
                    self._shop.tally["orders not tried again, as Roost was busy or stale"] += 1
                else:
                    untried = wish._replace(node_ids=set(wish.node_ids) - tried)
                    self._room.refused(untried, reply.span)

    def _enter_resize(
        self, write: Write, tenant: Tenant, subject: str, unsettled: list[Stay]
    ) -> None:
        """Replace the server's stays with one for its new totals."""
        if not write.server_id:
            return
        node_id, limits, at = tenant.server.node_id, write.call.body["limits"], write.released_at
        had, ports = tenant.held, frozenset().union(*(stay.port_ids for stay in tenant.stays))
        totals = _amounts(limits, had.ports)
        added = Amounts(*(max(0, new - old) for new, old in zip(totals, had, strict=True)))
        claim = Stay(node_id, added, at, at, write.arrived_at, at, owner=subject, subject=subject)
        self._room.add(claim)
        for stay in tenant.stays:
            stay.end(Span(at, NEVER))
        unsettled += tenant.stays
        stay = Stay(node_id, totals, at, sure_from=at, port_ids=ports, owner=f"#{write.server_id}")
        stay.member = tenant.member
        tenant.stays = [self._room.add(stay)]


async def _arrival(script: Script, sending: asyncio.Task[Reply | None]) -> None:
    await comes_true(lambda: script.writes or sending.done(), GIVE_UP_SECONDS)


def _amounts(size: Document, ports: int) -> Amounts:
    return Amounts(*(size[name] for name in SIZE))._replace(ports=ports)


def _build(size: Document) -> Document:
    limits = {name: size[name] for name in SIZE} | {"swap": 0, "io": 500}
    return {"limits": limits, "feature_limits": _FEATURES}


def _is_clear(reply: Reply | None) -> bool:
    """Whether it says what became of the call."""
    return reply is not None and (reply.status < 500 or reply.panel_code in _WINGS_FAILED)
