"""Staff who ask for move plans beside the sales, and then make the transfers or give up."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from random import Random

from benchmarks.soak.courier import GIVE_UP_SECONDS, Courier
from benchmarks.soak.host import Host, Tenant
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.ledger.messages import Document, Request
from benchmarks.soak.ledger.moves import HeldRoom, Move
from benchmarks.soak.ledger.room import NEVER, Amounts, Room, Span

PLANS = "/v1/admin/move-plans"
MOST_TRIES = 6  # at one plan's moves
SECONDS_BETWEEN_PLANS = 15


class Staff:
    """They have one plan at a time, so a plan whose answer was lost is the newest."""

    def __init__(
        self,
        courier: Courier,
        host: Host,
        room: Room,
        findings: Findings,
        tally: Counter[str],
        *,
        is_crowded: bool,
    ) -> None:
        self._courier, self._host, self._room = courier, host, room
        self._findings, self._tally = findings, tally
        self.wants_calm = False  # In a crowd, no plan would still fit once it has been made.
        self._is_crowded, self._free_at = is_crowded, 0.0
        self._last_plan_id: str | None = None

    async def move_servers(self, random: Random, must_stop: Callable[[], bool]) -> None:
        if (began := time.time()) < self._free_at:
            return
        self._free_at, self.wants_calm = NEVER, self._is_crowded
        tenants: dict[int, Tenant] = {}  # that are kept from the buyers meanwhile
        try:
            await self._host.seen()  # Customers have just left, so there is room to move into.
            with self._room.awaiting_answer():
                planned = await self._plan(random, tenants)
            self.wants_calm = False
            if planned:
                await self._follow(random, *planned, tenants, must_stop)
        finally:
            self._host.settled += tenants.values()
            self._free_at = began + SECONDS_BETWEEN_PLANS

    async def _plan(
        self, random: Random, tenants: dict[int, Tenant]
    ) -> tuple[str, HeldRoom] | None:
        host, began = self._host, time.time()
        if not (goals := self._goals()):
            return None
        goal, wanted = self._goal(random, *random.choice(goals), tenants)
        idle = {tenant.server.id: tenant for tenant in host.settled}
        if not (plan := await self._ask_for(goal)):
            return None
        for move in plan["moves"]:
            if (tenant := idle.get(move["server_id"])) and tenant.taken_at < began:
                tenants[tenant.server.id] = host.take(tenant)
        if plan["status"] != "open" or any(m["server_id"] not in tenants for m in plan["moves"]):
            await self._drop(plan, began)
            return None
        moves = [self._move(move, tenants[move["server_id"]]) for move in plan["moves"]]
        held = HeldRoom(self._room, plan["id"], moves, plan["node_id"], wanted)
        held.begin(Span(began, time.time()))
        self._tally["move plans held"] += 1
        return plan["id"], held

    def _goals(self) -> list[tuple[Tenant, int]]:
        """Servers that could go to another node now, and the memory that their own would then have.

        Most other goals cannot be met on a full fleet, which the solver takes seconds to prove.
        """
        room, now = self._room, time.time()
        left = {node_id: room.surely_left(node_id, Span(now, now)) for node_id in room.nodes}
        return [
            (tenant, memory)
            for tenant in self._host.settled
            if (nodes := room.nodes_in(room.nodes[home := tenant.server.node_id].location))
            and any(tenant.held.within(left[other]) for other in nodes if other != home)
            and (memory := left[home].memory + tenant.size.memory)
            > max(left[other].memory for other in nodes)
        ]

    def _goal(
        self, random: Random, near: Tenant, memory: int, tenants: dict[int, Tenant]
    ) -> tuple[Document, Amounts]:
        """An upgrade or an order that needs this much memory, or a bit more; and what it adds."""
        home, memory = near.server.node_id, memory + random.choice((0, 0, 0, 512))
        if random.random() < 0.4:
            neighbours = [each for each in self._host.settled if each.server.node_id == home]
            server = (tenant := self._host.take(random.choice(neighbours))).server
            tenants[server.id] = tenant
            upgrade = {"server_id": server.id, "memory": server.memory + memory}
            return {"upgrade": upgrade}, Amounts(memory)
        order = {"location": self._room.nodes[home].location, "memory": memory, "cpu": 10}
        order |= {"disk": 1024, "ports": {"count": 0}}
        return {"make_room": order}, Amounts(memory, 10, 1024)

    async def _ask_for(self, goal: Document) -> Document | None:
        """The call takes no idempotency key, so it is not repeated."""
        request = Request("POST", PLANS, goal, admin=True, needs_panel=True)
        reply = await self._courier.try_once(request, GIVE_UP_SECONDS)
        self._tally["operations"] += 1
        if reply and reply.status == 201:
            plan = reply.document
        elif reply and reply.status < 500:
            complaint = f"{goal} was answered with {reply.document}"
            self._findings.check(Promise.NO_ERROR, reply.code == "no_capacity", complaint)
            self._tally["move plans refused"] += 1
            return None
        else:
            await asyncio.sleep(0.5)  # for a commit that a dying replica had just sent
            newest = (await self._call("GET", f"{PLANS}?limit=1"))["items"]
            if not newest or (plan := newest[0])["id"] == self._last_plan_id:
                return None
        self._last_plan_id = plan["id"]
        return plan

    async def _drop(self, plan: Document, began: float) -> None:
        """It has ended, or counts on a server that was being changed, so its room is not known."""
        await self._call("POST", f"{PLANS}/{plan['id']}/cancel")
        ends = {move[end] for move in plan["moves"] for end in ("from_node_id", "to_node_id")}
        for node_id in ends and ends | {plan["node_id"]}:
            self._room.unknown(node_id, Span(began, time.time()))

    def _move(self, told: Document, tenant: Tenant) -> Move:
        server = tenant.server
        had = frozenset(port.id for port in self._host.panel.allocations_of(server))
        ports, target = _port_ids(told), told["to_node_id"]
        is_sound = told["from_node_id"] == server.node_id != target and len(ports) == len(had)
        self._findings.check(Promise.MOVES, is_sound, f"{told} is no move for {server}")
        return Move(server.id, tenant.size, server.node_id, had, target, ports, tenant.member)

    async def _follow(
        self,
        random: Random,
        plan_id: str,
        held: HeldRoom,
        tenants: dict[int, Tenant],
        must_stop: Callable[[], bool],
    ) -> None:
        only_waits = self._tally["move plans held"] % 3 == 2
        for _ in range(MOST_TRIES):
            move = held.moves[0]
            is_ready = await self._expect(plan_id, move, "ready", "waiting") == "ready"
            if is_ready and not (only_waits or must_stop()):
                await self._transfer(random, plan_id, held, tenants[move.server_id])
            else:
                await self._host.seen()
            if only_waits or not held.moves or must_stop() or random.random() < 0.2:
                break
        with self._room.awaiting_answer():
            began = time.time()
            plan = await self._call("POST", f"{PLANS}/{plan_id}/cancel")
            held.end(Span(began, time.time()))
        is_right = plan["status"] == "cancelled" or (plan["status"] == "done" and not held.moves)
        complaint = f"{plan_id} ended as {plan['status']}, with {len(held.moves)} moves to make"
        self._findings.check(Promise.MOVES, is_right, complaint)
        self._tally[f"move plans {plan['status']}"] += 1

    async def _transfer(self, random: Random, plan_id: str, held: HeldRoom, tenant: Tenant) -> None:
        host, move = self._host, held.moves[0]
        await host.shift(random)
        host.begin_transfer(tenant, move.to_node_id, move.to_port_ids)
        await host.seen()
        await self._expect(plan_id, move, "moving")
        await host.shift(random)
        if random.random() < 0.8:
            host.finish_planned_transfer(tenant, held)
            await host.seen()
            await self._expect(plan_id, move, "done")
            self._tally["planned moves made"] += 1
        else:
            held.forget_ports()
            host.panel.fail_transfer(tenant.server)
            await host.seen()
            ports = _port_ids(await self._read(plan_id, move))
            held.moves[0] = move._replace(to_port_ids=ports)
            await self._expect(plan_id, held.moves[0], "ready", "waiting")
            self._tally["planned moves that failed"] += 1

    async def _expect(self, plan_id: str, move: Move, *statuses: str) -> str:
        """The move has one of these statuses, and the node and ports that it was given."""
        told = await self._read(plan_id, move)
        is_same = told["to_node_id"] == move.to_node_id and _port_ids(told) == move.to_port_ids
        complaint = f"{plan_id} has {told}, where {move} should be {' or '.join(statuses)}"
        self._findings.check(Promise.MOVES, is_same and told["status"] in statuses, complaint)
        return str(told["status"])

    async def _read(self, plan_id: str, move: Move) -> Document:
        plan = await self._call("GET", f"{PLANS}/{plan_id}")
        moves: list[Document] = plan["moves"]
        return next(each for each in moves if each["server_id"] == move.server_id)

    async def _call(self, method: str, path: str) -> Document:
        return (await self._courier.ask(Request(method, path, admin=True))).reply.document


def _port_ids(move: Document) -> list[int]:
    return [allocation["id"] for allocation in move["allocations"]]
