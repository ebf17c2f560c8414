"""The host's side: a nearly full fleet, and everything that is done to it in the panel.

Roost knows of such a change only once it has read it, and a buyer cannot tell when that was. So the
panel changes in shifts. After each, the routine polls get their chance, and then a full read is
asked for. Until that has succeeded, the ledger allows for either state.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from random import Random

from app.demo import panel as simulated
from benchmarks.soak.courier import Courier
from benchmarks.soak.gateway_calls import GatewayCalls
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Document, Request
from benchmarks.soak.ledger.moves import HeldRoom
from benchmarks.soak.ledger.room import (
    NEVER,
    NOTHING,
    Amounts,
    Node,
    Room,
    Span,
    Stay,
    taken_by,
    total,
)
from benchmarks.soak.ledger.rules import Member
from benchmarks.soak.ledger.sales import Sale
from benchmarks.soak.panel_writes import PanelWrites
from benchmarks.soak.shop import Abandoned
from benchmarks.soak.stage import SYNC_INTERVAL, Postgres

LOCATIONS = ("eu", "us")
NODES_IN_EACH = 6
NODE_THREADS = 34
POLICY = {"defaults": {"cpu_threads": NODE_THREADS}}
# Customers leave only a full location, or it would drain while a fault keeps buyers out.
FULL = 0.92  # Nodes start so. Past this, a few leave in each shift.
CROWDED = 0.95  # Past this, any number leave.

SHIFT_SECONDS = 0.6
POLLS_SECONDS = SYNC_INTERVAL
CALM_SECONDS = 0.5
READ_PATIENCE = 2.0
SLOW_READ_SECONDS = 1.0
CALLS_A_POLL = 2


def some_size(random: Random) -> Document:
    """Memory runs out first on most nodes, and CPU, disk or ports on some."""
    memory = random.choice((512, 1024, 1024, 2048, 2048, 3072, 4096, 6144))
    return {
        "memory": memory,
        "cpu": memory // 512 * random.randint(15, 33),
        "disk": memory * random.randint(5, 14),
    }


def add_nodes(panel: simulated.SimulatedPanel, random: Random) -> Iterator[Node]:
    for name in LOCATIONS:
        location = panel.add_location(name)
        for _ in range(NODES_IN_EACH):
            memory, ports = random.choice((49152, 65536)), random.choice((36, 48))
            node = panel.add_node(memory, memory * 10, location, ports)
            limit = Amounts(memory, NODE_THREADS * 100, node.disk, ports)
            yield Node(node.id, name if panel.is_pelican else str(location.id), limit)


@dataclass(eq=False)
class Tenant:
    """A server, with the stays of the sale that made it and of its upgrades."""

    server: simulated.Server
    stays: list[Stay]
    member: Member | None = None
    taken_at: float = 0  # when somebody last began to change or delete it

    @property
    def size(self) -> Amounts:
        return Amounts(self.server.memory, self.server.cpu, self.server.disk)

    @property
    def held(self) -> Amounts:
        """Its size and ports, as far as the ledger has been told."""
        return taken_by(self.stays)


class Host:
    def __init__(
        self,
        panel: simulated.SimulatedPanel,
        room: Room,
        findings: Findings,
        random: Random,
        max_staleness: int,
    ) -> None:
        self.panel, self.writes = panel, PanelWrites(panel)
        self.calls = GatewayCalls(room)
        self.settled: list[Tenant] = []  # Roost has seen them installed, and no buyer is at them.
        self.fault_ends_at = 0.0
        self._room, self._findings, self._random = room, findings, random
        self._max_staleness = max_staleness
        self._unseen: list[Stay] = []
        self._trouble_ends_at = 0.0
        self._unread_since = NEVER  # when a shift's changes were first to be read
        self._on_shift, self._seen = asyncio.Event(), asyncio.Event()
        self._pause = asyncio.Lock()
        self._maintenance: Stay | None = None
        self._dead: simulated.Node | None = None
        for node in room.nodes.values():
            self._fill(node)

    async def work(self, courier: Courier, postgres: Postgres) -> None:
        patience = READ_PATIENCE
        while True:
            async with self._pause:
                await self._work_a_shift()
                await asyncio.sleep(POLLS_SECONDS)
                self._unseen += await self.calls.newly_settled(postgres)
                began = time.time()
                self._unread_since = min(self._unread_since, began)
                is_seen = await self._have_it_read(courier, patience)
            patience = max(READ_PATIENCE, 2 * (time.time() - began)) if is_seen else patience + 1
            if is_seen:
                with self.expecting_only_polls():
                    await asyncio.sleep(CALM_SECONDS)

    def take(self, tenant: Tenant) -> Tenant:
        """Nobody else touches it until it is put back among the settled."""
        self.settled.remove(tenant)
        tenant.taken_at = time.time()
        return tenant

    async def shift(self, random: Random) -> None:
        """Wait for some moment at which the panel may be changed."""
        delay = random.uniform(0, SHIFT_SECONDS * 0.8)
        while not self._on_shift.is_set():
            await self._on_shift.wait()
            await asyncio.sleep(delay)

    async def seen(self) -> None:
        """Wait until Roost has surely read every change so far."""
        await self._seen.wait()

    @property
    def is_read_slowly(self) -> bool:
        return time.time() > self._unread_since + SLOW_READ_SECONDS

    async def settled_call(self, key: str) -> None:
        """Wait until Roost has settled a gateway call, and has read what came of it."""
        while self.calls.is_unsettled(key):
            await self.seen()

    @asynccontextmanager
    async def at_rest(self) -> AsyncIterator[None]:
        """Roost has read every change, and no shift begins."""
        while True:
            async with self._pause:
                if not self._unseen and self.calls.quiet_since < NEVER:
                    yield
                    return
            await self.seen()

    @contextmanager
    def expecting_only_polls(self) -> Iterator[None]:
        """While nothing changes in the panel, it should hear nothing else, whoever is buying."""
        began, since = time.time(), time.monotonic()
        yield
        if max(self.fault_ends_at, self.calls.quiet_since) < began and not self._is_moving():
            calls = sum(call.at >= since for call in self.panel.requests)
            polls = (time.monotonic() - since) // SYNC_INTERVAL + 2
            left_over = len(self._room.nodes)  # re-reads that were queued before the full read
            self._findings.check(
                Promise.NO_CALL_FOR_CUSTOMERS,
                calls <= CALLS_A_POLL * polls + left_over,
                f"an unchanged panel got {calls} calls in the time of {polls:.0f} polls",
            )

    def servers(self) -> dict[int, list[Amounts]]:
        """What the panel itself has on each node."""
        return {
            node.id: [
                Amounts(each.memory, each.cpu, each.disk, len(self.panel.allocations_of(each)))
                for each in self.panel.servers_on(node)
            ]
            for node in self.panel.nodes.values()
        }

    def build(self, sale: Sale) -> Tenant:
        """Create the sale's server on its ports, as the panel would: only if they are free."""
        told = sale.told
        self._require_free(sale.port_ids, sale.id)
        self._allow_twice(sale)
        server = self.panel.add_server(
            self.panel.nodes[told["node_id"]],
            told["memory"],
            told["disk"],
            told["cpu"],
            told["external_id"],
            status="installing",
            allocations=sale.port_ids,
        )
        return Tenant(server, [], sale.member)

    def fail_install(self, tenant: Tenant, sale: Sale) -> None:
        self._allow_twice(sale)
        if sale.stay:  # The hold comes back with its room, but maybe on other ports.
            sale.stay.port_ids = frozenset()
        self.panel.delete_server(tenant.server)

    def resize(self, tenant: Tenant, upgrade: Sale) -> None:
        self._allow_twice(upgrade)
        server, told = tenant.server, upgrade.told
        with self.panel.lock:
            server.memory, server.cpu, server.disk = told["memory"], told["cpu"], told["disk"]

    def begin_transfer(self, tenant: Tenant, node_id: int, port_ids: Sequence[int]) -> None:
        """Start moving a server to the node and ports that have been held for it."""
        self._require_free(port_ids, f"#{tenant.server.id}")
        if tenant.member:  # Staff do not ask the rules, and a transfer may fail.
            tenant.member.rule.excuse(time.time())
        self.panel.begin_transfer(tenant.server, self.panel.nodes[node_id], port_ids)

    def arrival(self, tenant: Tenant) -> Stay:
        """What a server that is being transferred may take on its new node, from now on."""
        transfer = tenant.server.transfer
        assert transfer is not None
        ports = frozenset(transfer.allocation_ids)
        stay = Stay(transfer.node_id, tenant.size._replace(ports=len(ports)), time.time())
        stay.port_ids, stay.owner = ports, f"#{tenant.server.id}"
        return stay

    def finish_planned_transfer(self, tenant: Tenant, held: HeldRoom) -> None:
        """The room on its new node passes from the plan to the server."""
        arriving = self.arrival(tenant)
        self.end_transfer(tenant, arriving, succeeds=True)
        arriving.sure_from = time.time()
        self._unseen += held.pass_first_move(arriving.sure_from)
        self._room.add(arriving)

    def end_transfer(self, tenant: Tenant, arriving: Stay, *, succeeds: bool) -> None:
        ending, tenant.stays = (
            (tenant.stays, [arriving]) if succeeds else ([arriving], tenant.stays)
        )
        for stay in ending:
            stay.end(Span(time.time(), NEVER))
        twice = self._room.add(Stay(arriving.node_id, arriving.amounts, time.time()))
        self._unseen += [*ending, twice]
        (self.panel.finish_transfer if succeeds else self.panel.fail_transfer)(tenant.server)

    def _is_moving(self) -> bool:
        """Roost reads a node more often while a server is on its way there."""
        with self.panel.lock:
            return any(server.transfer for server in self.panel.servers.values())

    @contextmanager
    def panel_in_trouble(self) -> Iterator[None]:
        """Roost may stop selling any node, until it has had a clean read."""
        for node_id in self._room.nodes:
            self._may_be_closed(node_id, time.time())
        self._trouble_ends_at = NEVER
        try:
            yield
        finally:
            self._trouble_ends_at = time.time()

    def allow_false_sums(self) -> None:
        """A reply that leaves servers out of its sums makes the true sums look like growth."""
        for node in self._room.nodes.values():
            self._unseen.append(self._room.add(Stay(node.id, node.limit, time.time())))

    def _fill(self, node: Node) -> None:
        stays: list[Stay] = []
        while (taken := total(s.amounts for s in stays)).memory < FULL * node.limit.memory:
            amounts = Amounts(**(size := some_size(self._random)), ports=1)
            if not total([taken, amounts]).within(node.limit):
                return
            server = self.panel.add_server(
                self.panel.nodes[node.id], **size, external_id=f"old-{node.id}-{len(stays)}"
            )
            ports = frozenset(port.id for port in self.panel.allocations_of(server))
            stay = Stay(node.id, amounts, 0, sure_from=0, port_ids=ports, owner=f"#{server.id}")
            stays.append(self._room.add(stay))
            self.settled.append(Tenant(server, [stay]))

    async def _work_a_shift(self) -> None:
        for node_id in self._room.nodes:  # A node that stays unread for this long is not sold.
            self._may_be_closed(node_id, time.time() + self._max_staleness)
        self._do_maintenance()
        self._break_or_repair_a_node()
        self._on_shift.set()
        self._let_customers_leave(few=2)
        await asyncio.sleep(SHIFT_SECONDS)
        self._let_customers_leave()
        self._free_some_ports()
        self._on_shift.clear()

    def _do_maintenance(self) -> None:
        if self._maintenance:
            self.panel.nodes[self._maintenance.node_id].maintenance_mode = False
            self._unseen.append(self._maintenance)
            self._maintenance = None
        elif self._random.random() < 0.2:
            node = self._random.choice(list(self.panel.nodes.values()))
            self._maintenance = self._room.add(
                Stay(node.id, NOTHING, time.time(), closes_node=True)
            )
            node.maintenance_mode = True
        if self.settled:  # A suspended server still counts.
            self._random.choice(self.settled).server.status = "suspended"

    def _break_or_repair_a_node(self) -> None:
        """The emptiest node's Wings dies, so the panel takes back each server made there."""
        if self._dead is None:
            emptiest = max(self._room.nodes, key=lambda n: self._room.left(n, time.time()).memory)
            self._dead = self.panel.nodes[emptiest]
            self._dead.wings = simulated.Wings(delay=0.2, unreachable=True)
        elif self._random.random() < 0.3:
            self._dead.wings, self._dead = simulated.Wings(), None

    def _let_customers_leave(self, few: int = 0) -> None:
        room = self._room
        fullness = {name: room.fullness(name, time.time()) for name in room.locations}
        self._random.shuffle(self.settled)
        for number, tenant in enumerate(list(self.settled)):
            location = room.nodes[tenant.server.node_id].location
            if fullness[location] > (FULL if number < few else CROWDED):
                self._delete(tenant)
                fullness[location] = room.fullness(location, time.time())

    def _free_some_ports(self) -> None:
        """Small servers fit more often, and in time would take every port of a half-empty node."""
        for node_id in self._room.nodes:
            here = [tenant for tenant in self.settled if tenant.server.node_id == node_id]
            if here and self._room.left(node_id, time.time()).ports < 2:
                self._delete(min(here, key=lambda each: each.held.memory / max(1, each.held.ports)))

    def _delete(self, tenant: Tenant) -> None:
        self.take(tenant)
        for stay in tenant.stays:
            stay.end(Span(time.time(), NEVER))
        self._unseen += tenant.stays
        self.panel.delete_server(tenant.server)

    def _require_free(self, port_ids: Sequence[int], owner: str) -> None:
        free = all(self.panel.allocations[port_id].server_id is None for port_id in port_ids)
        if not self._findings.check(Promise.NO_OVERSELL, free, f"a server has {owner}'s port"):
            raise Abandoned

    def _allow_twice(self, sale: Sale) -> None:
        """A node that a poll found changed is charged its new sums until it has been re-read."""
        self._unseen.append(self._room.add(Stay(sale.told["node_id"], sale.amounts, time.time())))

    def _may_be_closed(self, node_id: int, since: float) -> None:
        self._unseen.append(self._room.add(Stay(node_id, NOTHING, since, closes_node=True)))

    async def _have_it_read(self, courier: Courier, patience: float) -> bool:
        began = time.time()
        reply = await courier.try_once(Request("POST", "/v1/admin/sync", admin=True), patience)
        if not reply or reply.status != 200 or self._trouble_ends_at > began:
            return False
        while self._unseen:
            self._unseen.pop().maybe_until = time.time()
        self._unread_since = NEVER
        self._seen.set()
        self._seen = asyncio.Event()
        return True
