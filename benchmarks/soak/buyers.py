"""Buyers, from the price page to a running server. The seed and its number fix each visit."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import count
from random import Random
from typing import Any

from benchmarks.soak.billing import Billing
from benchmarks.soak.faults import comes_true
from benchmarks.soak.host import Host, Tenant, some_size
from benchmarks.soak.ledger.messages import Document
from benchmarks.soak.ledger.room import NEVER, Room
from benchmarks.soak.ledger.rules import Kind, Member, Rule
from benchmarks.soak.ledger.sales import SIZE, Sale
from benchmarks.soak.ledger.stock import PLANS, terms_of
from benchmarks.soak.shop import Abandoned, Shop
from benchmarks.soak.staff import Staff

AT_ONCE = 64
OPERATIONS_A_VISIT = 3  # roughly
VISITS = {  # in 100
    "hold": 71,
    "cart": 9,
    "group": 1,
    "order": 6,
    "upgrade": 5,
    "resize": 3,
    "transfer": 3,
    "moves": 2,
}
SHORT_TTL = 1
LONG_TTL = 600
DAWDLE_SECONDS = 4  # long enough to be caught holding by a fault
CROWD = 4
UNBUILT = 4  # paid holds that wait for a server, so that every checkpoint has some


class Buyers:
    def __init__(
        self, shop: Shop, billing: Billing, staff: Staff, host: Host, room: Room, seed: int
    ) -> None:
        self._shop, self._billing, self._host, self._seed = shop, billing, host, seed
        self._staff, self._room, self._locations = staff, room, room.locations
        self._door = asyncio.Lock()
        self._places = asyncio.Semaphore(AT_ONCE)
        self._tasks = asyncio.TaskGroup()
        self._under_way: set[asyncio.Task[None]] = set()
        self._unbuilt: list[Sale] = []
        self._extras = count()

    async def arrive(self, operations_a_second: float) -> None:
        """Keep coming, at no more than this pace."""
        async with self._tasks:
            due = time.monotonic()
            for number in count():
                due = max(due + OPERATIONS_A_VISIT / operations_a_second, time.monotonic() - 0.1)
                await asyncio.sleep(due - time.monotonic())
                await self._places.acquire()
                await self._let_roost_catch_up()
                async with self._door:
                    visit = self._start(self._visit(f"{self._seed}-{number}"))
                visit.add_done_callback(lambda _: self._places.release())

    async def _let_roost_catch_up(self) -> None:
        """Buyers who never let up would outdate every move plan, and make the figures stale.

        They would then test nothing but the 503. During a fault they do not wait.
        """
        host = self._host
        while host.fault_ends_at < NEVER and (host.is_read_slowly or self._staff.wants_calm):
            await asyncio.sleep(0.02)

    @asynccontextmanager
    async def kept_out(self) -> AsyncIterator[None]:
        """Shut the door, and wait for those inside to finish."""
        async with self._door:
            while self._under_way:
                await asyncio.wait(self._under_way)
            yield

    async def rush(self, location: str, memory: int) -> None:
        """A crowd wants the same room at once.

        They take no port, or the database's constraint on held ports would part them.
        """
        order = _bare_order(location, memory, LONG_TTL)
        with suppress(Abandoned):
            crowd = (self._shop.hold(f"rush-{next(self._extras)}", order) for _ in range(CROWD))
            for sale in filter(None, await asyncio.gather(*crowd)):
                await self._shop.cancel(sale)

    async def walk_away(self, location: str, memory: int) -> Sale | None:
        with suppress(Abandoned):
            order = _bare_order(location, memory, SHORT_TTL)
            return await self._shop.hold(f"idler-{next(self._extras)}", order)
        return None

    async def pay_too_late(self, lapsed: Sale) -> None:
        """Others have taken all its room. Then they leave, and a visitor tries to get in first."""
        shop, shortfalls = self._shop, self._shop.tally["shortfalls"]
        order = _bare_order(lapsed.told["location_id"], lapsed.told["memory"], LONG_TTL)
        with suppress(Abandoned):
            others = []
            while other := await shop.hold(f"other-{next(self._extras)}", order):
                others.append(other)
            paying = asyncio.create_task(shop.confirm(lapsed, f"order-{lapsed.id}"))
            await comes_true(lambda: shop.tally["shortfalls"] > shortfalls or paying.done())
            for other in others:
                await shop.cancel(other)
            if visitor := await shop.hold(f"visitor-{next(self._extras)}", order):
                await shop.cancel(visitor)
            if await paying:
                await shop.cancel(lapsed)

    def _start(self, errand: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def run() -> None:
            with suppress(Abandoned):
                await errand

        self._under_way.add(task := self._tasks.create_task(run()))
        task.add_done_callback(self._under_way.discard)
        task.add_done_callback(lambda _: errand.close())  # in case it never began
        return task

    async def _visit(self, key: str) -> None:
        random, shop = Random(key), self._shop
        settled = self._host.settled
        match random.choices(list(VISITS), list(VISITS.values()))[0]:
            case "hold":
                order = self._order(random, key)
                if random.random() < 0.4:
                    await self._browse(random, order)
                if sale := await shop.hold(key, order):
                    if random.random() < 0.1:
                        await shop.click_again(key, order, sale)
                    await self._check_out(random, sale)
            case "cart":
                orders = [self._order(random, f"{key}-{n}") for n in range(random.randint(2, 4))]
                kinds: list[Kind] = ["together", "separate"]
                rule = self._bind(random, orders, kinds) if random.random() < 0.4 else None
                sales = await shop.hold_cart(key, orders, rule)
                await self._at_once(self._check_out(Random(random.random()), s) for s in sales)
            case "group":
                await self._order_under_a_rule(random, key)
            case "moves":
                self._start(self._staff.move_servers(random, must_stop=self._door.locked))
            case "order":  # from a billing system that holds nothing first
                order = self._order(random, key)
                order["external_id"] = f"billed-{key}" if random.random() < 0.8 else None
                self._start(self._order_through_gateway(random, key, order))
            case errand if settled:
                tenant = self._host.take(random.choice(settled))
                of_tenants = {
                    "upgrade": self._upgrade,
                    "resize": self._resize,
                    "transfer": self._transfer,
                }
                self._start(of_tenants[errand](random, key, tenant))

    def _order(self, random: Random, key: str) -> Document:
        plan = random.choice(list(PLANS))
        return {
            "location": random.choice(self._locations),
            **some_size(random),
            "ports": {"count": random.choice((1, 1, 1, 2, 3))},
            "ttl_seconds": SHORT_TTL if random.random() < 0.3 else LONG_TTL,
            "customer": key,
            "external_id": f"order-{key}" if random.random() < 0.5 else None,
        } | ({"plan": plan, **terms_of(plan)} if random.random() < 0.3 else {})

    async def _browse(self, random: Random, order: Document) -> None:
        if "plan" in order:
            await self._shop.read_stock(order["location"])
        else:
            await self._shop.browse(order["location"], some_size(random))

    def _bind(self, random: Random, orders: list[Document], kinds: list[Kind]) -> Rule:
        """Make these orders the members of a new rule, in one location."""
        kind, location = random.choice(kinds), orders[0]["location"]
        rule = Rule(kind, random.sample(self._room.nodes_in(location), 3) if kind == "node" else ())
        for order in orders:
            order |= {"location": location, "member": Member(rule, order["customer"])}
        return rule

    async def _order_under_a_rule(self, random: Random, key: str) -> None:
        """The host saves a rule, and then all its members are ordered at the same moment."""
        orders = [self._order(random, f"{key}-{n}") for n in range(random.randint(2, 4))]
        rule = self._bind(random, orders, ["together", "separate", "node"])
        for order in orders:
            order["external_id"] = f"order-{order['customer']}"
        await self._shop.save_rule(key, rule, [order["external_id"] for order in orders])

        async def buy(name: str, order: Document) -> None:
            if (random := Random(name)).random() < 0.15:
                self._start(self._order_through_gateway(random, name, order))
            elif sale := await self._shop.hold(name, order):
                await self._check_out(random, sale)

        await self._at_once(buy(order["customer"], order) for order in orders)

    async def _at_once(self, errands: Iterable[Coroutine[Any, Any, None]]) -> None:
        await asyncio.gather(*map(self._start, errands))

    async def _check_out(self, random: Random, sale: Sale) -> None:
        shop, is_brief = self._shop, sale.deadline < time.time() + SHORT_TTL
        while random.random() < 0.3:
            await shop.edit(sale, some_size(random))
        if random.random() < 0.2:
            await shop.extend(sale, SHORT_TTL if is_brief else 2 * LONG_TTL)
        whim = random.random()
        if is_brief and whim < 0.3:
            return  # The buyer walks away.
        if is_brief and whim < 0.6:  # The payment races the deadline.
            wait = sale.deadline - time.time() + random.uniform(-0.05, 0.1)
            self._start(self._pay_after(wait, random, sale))
        elif whim > 0.98:
            self._start(self._pay_after(DAWDLE_SECONDS, random, sale))
        elif whim > 0.55:
            await self._pay_after(0, random, sale)
        else:
            await shop.cancel(sale)

    async def _pay_after(self, seconds: float, random: Random, sale: Sale) -> None:
        await asyncio.sleep(seconds)
        if not await self._shop.confirm(sale, f"order-{sale.told['customer']}"):
            await self._shop.look(sale)
        elif (whim := random.random()) < 0.2:
            self._start(self._install(random, sale))
        elif whim < 0.45:
            order = sale.told | {"location": sale.told["location_id"], "member": sale.member}
            if random.random() < 0.3:  # The module orders something else than the shop held.
                order |= some_size(random)
            self._start(self._order_through_gateway(random, sale.id, order, sale))
        elif whim < 0.55:
            self._unbuilt.append(sale)
            if len(self._unbuilt) > UNBUILT:
                await self._shop.cancel(self._unbuilt.pop(0))
        else:
            await self._shop.cancel(sale)  # a refund

    async def _install(self, random: Random, sale: Sale) -> None:
        host, shop = self._host, self._shop
        await host.shift(random)
        tenant = host.build(sale)
        if random.random() < 0.3:  # Roost may see it installing, or may not.
            await host.shift(random)
            if random.random() < 0.6:
                host.fail_install(tenant, sale)
                await host.seen()
                await shop.look(sale, reseated=True, status="confirmed", server_id=None)
                shop.tally["failed installs"] += 1
                if not sale.port_ids or random.random() < 0.5:
                    await shop.cancel(sale)
                    return
                await host.shift(random)
                tenant = host.build(sale)
        tenant.server.status = None
        await self._move_in(tenant, sale)
        shop.tally["servers built"] += 1

    async def _order_through_gateway(
        self, random: Random, name: str, order: Document, sale: Sale | None = None
    ) -> None:
        host, shop = self._host, self._shop
        tenant = await self._billing.create(random, name, order, sale)
        is_open = sale is not None and sale.told["status"] != "cancelled"
        if tenant:
            tenant.server.status = None
            await host.settled_call(order["external_id"] or "")
            if sale and is_open:
                made = {each: order[each] for each in SIZE} | {"server_id": tenant.server.id}
                await shop.look(sale, reseated=True, status="fulfilled", **made)
            host.settled.append(tenant)
        elif sale and is_open:
            await host.seen()
            await host.seen()  # The first read may have begun before the panel took a server back.
            await shop.look(sale)  # It is exactly as it was.
            await shop.cancel(sale)

    async def _resize(self, random: Random, key: str, tenant: Tenant) -> None:
        """To any size, or twice at once: to nearly what it has, slowly, and then to much less."""
        had = tenant.size._asdict()
        sizes = [{each: max(1, had[each] * part // 10) for each in SIZE} for part in (9, 2)]
        sizes = sizes if random.random() < 0.4 else [some_size(random)]
        await self._billing.resize(random, key, tenant, sizes, None)
        await self._host.settled_call(str(tenant.server.id))
        self._host.settled.append(tenant)

    async def _transfer(self, random: Random, key: str, tenant: Tenant) -> None:
        """Staff hold room to be sure of it, and let that go once Roost can see the transfer."""
        host, shop, server = self._host, self._shop, tenant.server
        order = {
            "location": self._room.nodes[server.node_id].location,
            **{each: getattr(server, each) for each in SIZE},
            "ports": {"count": len(host.panel.allocations_of(server))},
            "ttl_seconds": LONG_TTL,
        }
        sale = await shop.hold(key, order)
        if sale and sale.told["node_id"] != server.node_id:
            await host.shift(random)
            host.begin_transfer(tenant, sale.told["node_id"], sale.port_ids)
            arriving = self._room.add(host.arrival(tenant))
            await host.seen()
            await shop.cancel(sale)
            arriving.sure_from = time.time()
            await host.seen()
            await host.shift(random)
            host.end_transfer(tenant, arriving, succeeds=random.random() < 0.7)
            await host.seen()
            shop.tally["transfers"] += 1
        elif sale:
            await shop.cancel(sale)
        host.settled.append(tenant)

    async def _upgrade(self, random: Random, key: str, tenant: Tenant) -> None:
        had, added, server = tenant.size, some_size(random), tenant.server
        totals = {name: getattr(had, name) + amount // 2 for name, amount in added.items()}
        order = {"server_id": server.id, **totals, "ttl_seconds": LONG_TTL}
        if upgrade := await self._shop.upgrade(key, order, server.node_id, had):
            if random.random() < 0.4 and await self._shop.confirm(upgrade, str(server.external_id)):
                grow = random.choice([self._grow, self._grow_through_gateway])
                await grow(random, tenant, upgrade)
                return
            await self._shop.cancel(upgrade)
        self._host.settled.append(tenant)

    async def _grow(self, random: Random, tenant: Tenant, upgrade: Sale) -> None:
        await self._host.shift(random)
        self._host.resize(tenant, upgrade)
        await self._move_in(tenant, upgrade)
        self._shop.tally["servers upgraded"] += 1

    async def _grow_through_gateway(self, random: Random, tenant: Tenant, upgrade: Sale) -> None:
        totals = {each: upgrade.told[each] for each in SIZE}
        has_grown = await self._billing.resize(random, upgrade.id, tenant, [totals], upgrade)
        await self._host.settled_call(str(tenant.server.id))
        if has_grown:
            await self._shop.look(upgrade, status="fulfilled", server_id=tenant.server.id)
        else:
            await self._shop.cancel(upgrade)
        self._host.settled.append(tenant)

    async def _move_in(self, tenant: Tenant, sale: Sale) -> None:
        """From here on, the room is the server's."""
        await self._host.seen()
        await self._shop.look(sale, status="fulfilled", server_id=tenant.server.id)
        tenant.stays += filter(None, [sale.stay])
        self._host.settled.append(tenant)


def _bare_order(location: str, memory: int, ttl: int) -> Document:
    size = {"memory": memory, "cpu": 0, "disk": 0}
    return {"location": location, **size, "ports": {"count": 0}, "ttl_seconds": ttl}
