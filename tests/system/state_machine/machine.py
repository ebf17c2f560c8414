"""Every call, against two replicas and the plain model, with the panel and the clock moving."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.client import at_once, ok, ports_of, refusal
from tests.support.orders import order_alerts
from tests.support.port_requests import count_of, satisfies
from tests.system.state_machine.plain import CPU_THREADS, RESOURCES, Hold, Model, size_of

NO_CAPACITY = (409, "no_capacity")
INVALID_STATE = (409, "invalid_state")
ID_IN_USE = (409, "external_id_in_use")
LOCATIONS = (1, 2)

# Time passes in whole thousands and deadlines fall between them, so real seconds do not matter.
ttls = st.sampled_from([500, 1500, 3500])
waits = st.sampled_from([1000, 2000])
locations = st.sampled_from([1, 1, 2])
picks = st.integers(0, 11)
sizes = st.fixed_dictionaries(
    {
        "memory": st.sampled_from([2048, 1024, 3072, 4096]),
        "cpu": st.sampled_from([100, 0, 200]),
        "disk": st.sampled_from([2000, 1000, 6000]),
    }
)
port_counts = st.sampled_from([{}, {"count": 2}, {"count": 3}])
port_requests = port_counts | st.sampled_from(
    [
        {"dedicated_ip": True},
        {"count": 0},
        {"count": 2, "adjacent": True},
        {"ranges": ["3-4"]},
        {"ranges": ["1-4", "1-2"], "per_range": True},
    ]
)


def pick(choices, number):
    """Counted from the newest, which is the likeliest to be still in play."""
    choices = list(choices)
    return choices[-1 - number % len(choices)]


def ref(hold):
    return {"id": hold.id}


class Shop:
    """What outlives one run of the machine: replicas are too slow to start for each."""

    def __init__(self, panel, database, start):
        self.panel, self.database = panel, database
        for name in ("eu", "us"):
            panel.add_location(name)
        # One node stays throughout, or a new fleet would be taken for another panel.
        panel.add_node(location=panel.add_location("elsewhere"), ports=0)
        self.replicas = [start(), start()]
        self.replicas[0].policy(defaults={"cpu_threads": CPU_THREADS})
        self.cursor = ""
        self.seen = Counter()

    def reset(self):
        self.database.sql(
            "WITH ports AS (DELETE FROM held_ports), keys AS (DELETE FROM idempotency_keys)"
            " DELETE FROM reservations"
        )
        self.database.pass_time(0)  # makes every replica drop its views
        with self.panel.lock:
            for node in self.nodes():
                self.panel.delete_node(node)
            for location_id, memory in [(1, 4096), (1, 6144), (1, 4096), (2, 6144)]:
                self.add_node(location_id, memory)
            self.panel.add_server(self.nodes()[1], 1024, 1000, 100, external_id="from before")
        self.replicas[0].sync()

    def add_node(self, location_id, memory, **fields):
        location = self.panel.locations[location_id]
        node = self.panel.add_node(memory, 10000, location, [1, 2, 4, 5], **fields)
        self.panel.add_ports(node, [3, 4, 6], ip=f"2001:db8::{node.id:x}")

    def nodes(self):
        return [node for node in self.panel.nodes.values() if node.location_id in LOCATIONS]

    def new_events(self, api):
        query = {"after": self.cursor, "limit": 1000}
        page = ok(api.admin.get("/v1/admin/events", params=query))
        self.cursor = page["next_cursor"]
        return page["items"]


has_holds = precondition(lambda self: self.model.holds)
has_live_holds = precondition(lambda self: self.model.live())
has_servers = precondition(lambda self: self.panel.servers)


class Checkout(RuleBasedStateMachine):
    def __init__(self, shop):
        super().__init__()
        shop.reset()
        self.shop, self.panel, self.model = shop, shop.panel, Model(shop.panel)
        self.api, self.other = shop.replicas
        self.numbers = count()
        self.requests = []  # (how to send it to a replica, the holds that it made)
        self.refunded = set()
        self.failed_on = defaultdict(set)  # the nodes that have failed each hold
        self.recorded = {}  # what each reservation's latest event says

    def saw(self, outcome):
        self.shop.seen[outcome] += 1

    def refused(self, response, expected, outcome):
        assert refusal(response) == expected
        self.saw(f"{outcome} refused")

    def a_hold(self, number):
        """Three times in four, one that can still change."""
        closed = ("cancelled", "fulfilled")
        in_play = [hold for hold in self.model.holds if self.model.status(hold) not in closed]
        return pick(in_play if in_play and number % 4 != 3 else self.model.holds, number)

    def order(self, location, size, ports, ttl=1500, named=True):
        name = f"order-{next(self.numbers)}"
        hold = Hold(size, self.model.now + ttl, location, ports, name, named)
        body = {"location": location, **size, "ports": ports, "ttl_seconds": ttl}
        return hold, body | ({"external_id": name} if named else {})

    def place(self, hold, reply, allowed):
        """Promise 1: the node had the room, and the ports were free."""
        assert reply["node_id"] in allowed
        with self.model.without(hold):
            node = self.panel.nodes[reply["node_id"]]
            assert self.model.may_give(node, hold.ports, reply["allocations"])
        hold.node_id, hold.allocations = reply["node_id"], reply["allocations"]
        hold.node_is_gone, hold.short = False, hold.borrowed_name
        hold.waits = hold.in_line = False

    def admit(self, hold, reply):
        if not hold.waits:
            self.place(hold, reply, self.model.candidates(hold))
        hold.id, hold.older_servers = reply["id"], list(self.panel.servers.values())
        self.model.holds.append(hold)

    def place_again(self, hold, reply, candidates):
        """On the same node and ports, if they will do."""
        candidates = set(candidates) - self.failed_on[hold.id] or candidates
        stays, earlier = hold.node_id in candidates and not hold.node_is_gone, hold.allocations
        with self.model.without(hold):
            if stays and self.model.may_give(self.panel.nodes[hold.node_id], hold.ports, earlier):
                assert reply["allocations"] == earlier
        self.place(hold, reply, [hold.node_id] if stays else candidates)

    def turns_away_a_closed_hold(self, hold, response):
        if self.model.is_live(hold):
            return False
        expired = self.model.status(hold) == "expired"
        assert refusal(response) == ((409, "reservation_expired") if expired else INVALID_STATE)
        return True

    # A shop's calls

    @initialize(
        orders=st.lists(st.tuples(sizes, port_requests), min_size=3, max_size=3),
        install=st.sampled_from(["install_failed", "installing"]),
    )
    def open_for_business(self, orders, install):
        """With something for each rule to work on: an upgrade, an install, a clash and a lapse."""
        self.upgrade(0, {"memory": 2048, "cpu": 100, "disk": 2000}, 1500)
        for (size, ports), ttl in zip(orders, (500, 1500, 3500), strict=True):
            self.hold(1, size, ports, ttl, named=True)
        self.browse(1, orders[0][0], 0)
        self.a_holds_server_appears(0, None, "installing")
        if install == "install_failed":
            self.an_install_ends(0, install)
        self.confirm_with_an_id_in_use(orders[0][0], 1, of_a_server=False)
        self.wait(1000, sweep=False)

    @rule(location=locations, size=sizes, ports=port_requests, ttl=ttls, named=st.booleans())
    def hold(self, location, size, ports, ttl, named):
        hold, body = self.order(location, size, ports, ttl, named)
        key = hold.name

        def send(api):
            return api.reserve(key=key, **body)

        if not self.model.candidates(hold):
            return self.refused(send(self.api), NO_CAPACITY, "hold")
        self.admit(hold, ok(send(self.api), 201))
        self.requests.append((send, [hold]))
        return self.saw("hold")

    @rule(location=locations, size=sizes, ports=port_requests, ttl=ttls, patience=ttls)
    def join_the_line(self, location, size, ports, ttl, patience):
        """Others take the room first, if there is any. The last of them may then walk away."""
        hold, body = self.order(location, size, ports, ttl)
        last = None
        while self.model.candidates(hold):
            self.hold(location, size, ports, 500, named=True)
            last = self.model.holds[-1]
        hold.waits, hold.ttl, hold.turn = True, ttl, next(self.numbers)
        hold.deadline = self.model.now + patience
        self.admit(hold, ok(self.api.reserve(wait_seconds=patience, **body), 202))
        self.saw("wait in line")
        if last and patience != 1500:
            self.release_it(last)

    @has_holds
    @rule(number=picks)
    def release(self, number):
        self.release_it(self.a_hold(number))

    def release_it(self, hold):
        if self.model.status(hold) in ("waiting", "pending"):
            hold.deadline = self.model.now
        assert ok(self.api.release(ref(hold)))["status"] == self.model.status(hold)
        self.saw("release")

    @rule(location=locations, size=sizes)
    def rush(self, location, size):
        """Promise 2: of buyers who arrive together, as many are served as fit."""
        room = self.model.remaining(location, size)
        orders = [self.order(location, size, {}, ttl=500) for _ in range(4)]
        replicas = zip(self.shop.replicas * 2, orders, strict=True)
        responses = at_once([partial(api.reserve, **body) for api, (_, body) in replicas])
        assert sum(response.is_success for response in responses) == min(room, len(orders))
        for (hold, _), response in zip(orders, responses, strict=True):
            if response.is_success:
                self.admit(hold, response.json())
            else:
                assert refusal(response) == NO_CAPACITY
        self.saw("rush")

    @rule(items=st.lists(st.tuples(locations, sizes, port_counts), min_size=2, max_size=3))
    def cart(self, items):
        holds, bodies = zip(*(self.order(*item) for item in items), strict=True)

        def send(api):
            return api.cart(*bodies, key=holds[0].name)

        if not self.model.cart_fits(holds):
            return self.refused(send(self.api), NO_CAPACITY, "cart")
        for hold, reply in zip(holds, ok(send(self.api), 201)["items"], strict=True):
            self.admit(hold, reply)
        self.requests.append((send, holds))
        return self.saw("cart")

    @precondition(lambda self: self.requests)
    @rule(number=picks)
    def replay(self, number):
        send, holds = pick(self.requests, number)
        reply = ok(send(self.api), 200)
        assert [(item["id"], item["status"]) for item in reply.get("items", [reply])] == [
            (hold.id, self.model.status(hold)) for hold in holds
        ]
        self.saw("replay")

    @has_holds
    @rule(number=picks)
    def confirm(self, number):
        self.pay_for(self.a_hold(number))

    def homeless(self):
        roomless = ("expired", "waiting")
        expired = [hold for hold in self.model.holds if self.model.status(hold) in roomless]
        return expired + [hold for hold in self.model.live() if hold.node_is_gone]

    @precondition(homeless)
    @rule(number=picks)
    def confirm_late(self, number):
        self.pay_for(pick(self.homeless(), number))

    def cancelled(self):
        return [hold for hold in self.model.holds if hold.cancelled]

    @precondition(cancelled)
    @rule(number=picks)
    def confirm_after_cancelling(self, number):
        self.pay_for(pick(self.cancelled(), number))

    @rule(size=sizes, number=picks, of_a_server=st.booleans())
    def confirm_with_an_id_in_use(self, size, number, of_a_server):
        """A new order gets the id of an old server, or of another live hold."""
        names = [server.external_id for server in self.panel.servers.values()]
        if not of_a_server:
            names = [hold.name for hold in self.model.live() if hold.named]
        held = len(self.model.holds)
        self.hold(1 + number % 2, size | {"memory": 1024}, {}, 1500, named=False)
        if any(names) and len(self.model.holds) > held:
            self.model.holds[-1].name = pick(filter(None, names), number)
            self.pay_for(self.model.holds[-1])

    def pay_for(self, hold):
        model, status = self.model, self.model.status(hold)
        response = self.api.confirm(ref(hold), external_id=hold.name)
        if not hold.charged:
            hold.turn = next(self.numbers)
        if status == "cancelled":
            if not hold.charged:
                self.fell_short(hold, response, INVALID_STATE, "payment after a cancellation")
                if hold.fulfilled_by and model.exists(hold.fulfilled_by):
                    hold.short = False
                model.settle()
            return self.refused(response, INVALID_STATE, "confirm")
        if hold.upgrades:
            if status == "expired":
                if not model.exists(hold.upgrades) or model.upgrade_of(hold.upgrades):
                    return self.fell_short(hold, response, INVALID_STATE, "shortfall")
                if not model.can_grow(hold):
                    return self.fell_short(hold, response, NO_CAPACITY, "shortfall")
                self.saw("late upgrade")
        elif status != "fulfilled":
            if server := model.server_for(hold, paying=True):
                model.fulfil(hold, server)
            elif self.finds_its_id_taken(hold):
                hold.borrowed_name = True
                return self.fell_short(hold, response, ID_IN_USE, "id in use")
            elif status in ("expired", "waiting") or hold.node_is_gone:
                hold.borrowed_name = False
                if not (candidates := model.candidates(hold)):
                    return self.fell_short(hold, response, NO_CAPACITY, "shortfall")
                self.place_again(hold, ok(response), candidates)
                self.saw("late confirm")
            hold.named = True
        hold.paid = hold.charged = True
        hold.short = hold.borrowed_name = hold.in_line = False
        model.settle()
        answer = ok(response)["status"], ok(response)["shortfall_at"]
        assert answer == (model.status(hold), None), "promise 9 is broken by this answer"
        return self.saw("mismatch" if model.is_mismatched(hold) else "confirm")

    def finds_its_id_taken(self, hold):
        rivals = self.model.rivals_of(hold)
        if self.model.is_open(hold) and hold.named:
            return hold.borrowed_name and not all(rival.borrowed_name for rival in rivals)
        return bool(rivals)

    def fell_short(self, hold, response, expected, outcome):
        """The payment and its id are kept, and so is any room that the hold has."""
        assert refusal(response) == expected
        hold.paid |= self.model.is_live(hold)
        if self.model.status(hold) == "waiting":
            hold.deadline, hold.in_line = self.model.now, True
        hold.in_line |= expected == NO_CAPACITY
        hold.charged = hold.short = True
        hold.named = not hold.upgrades
        self.saw(outcome)

    @has_live_holds
    @rule(number=picks, ttl=ttls)
    def extend(self, number, ttl):
        hold = self.a_hold(number)
        response = self.api.extend(ref(hold), ttl_seconds=ttl)
        if not self.turns_away_a_closed_hold(hold, response):
            assert (ok(response)["expires_at"] is None) == hold.paid
            hold.deadline = max(hold.deadline, self.model.now + ttl)
            self.saw("extend")

    @precondition(lambda self: len(self.model.live()) > 2)
    @rule(number=picks)
    def cancel(self, number):
        self.cancel_it(self.a_hold(number))

    def cancel_it(self, hold):
        hold.cancelled |= not hold.delivered
        hold.short = hold.in_line = False
        if hold.charged:
            self.refunded.add(hold.id)
        assert ok(self.api.cancel(ref(hold)))["status"] == self.model.status(hold)
        self.saw("cancel")

    @has_live_holds
    @rule(number=picks, size=sizes, ports=st.none() | port_requests)
    def edit(self, number, size, ports):
        model, hold = self.model, self.a_hold(number)
        waits = model.status(hold) == "waiting"
        if hold.upgrades or waits or ports == hold.ports:
            ports = None
        response = self.api.edit(ref(hold), **size, ports=ports)
        if not waits and self.turns_away_a_closed_hold(hold, response):
            return None
        edited = replace(hold, size=size, ports=hold.ports if ports is None else ports)
        smaller = all(model.charge(edited)[name] <= model.charge(hold)[name] for name in RESOURCES)
        if not hold.upgrades and (server := model.server_for(edited)):  # It mends a mismatch.
            hold.size = size
            return model.fulfil(hold, server)
        if waits:
            hold.size, hold.turn = size, hold.turn if smaller else next(self.numbers)
            return ok(response)
        with model.without(hold):
            room = model.can_grow(edited) if hold.upgrades else model.candidates(edited)
        if smaller and (ports is None or self.only_gave_up_ports(hold, ports, response)):
            kept = hold.allocations[: count_of(edited.ports)]
            assert (ok(response)["node_id"], ok(response)["allocations"]) == (hold.node_id, kept)
            hold.size, hold.ports, hold.allocations = size, edited.ports, kept
        elif not room:
            return self.refused(response, NO_CAPACITY, "edit")
        else:
            hold.size, hold.ports = size, edited.ports
            if not hold.upgrades:
                self.place_again(hold, ok(response), room)
        model.settle()
        assert ok(response)["status"] == model.status(hold)
        return self.saw("edit")

    def only_gave_up_ports(self, hold, ports, response):
        """Fewer ports on the same terms must be a shrink. On looser terms, they may be."""
        if count_of(ports) == 0 or (
            count_of(ports) <= count_of(hold.ports)
            and ports | {"count": 0} == hold.ports | {"count": 0}
        ):
            return True
        return (
            response.is_success
            and not ports.get("dedicated_ip")
            and response.json()["allocations"] == hold.allocations[: count_of(ports)]
            and satisfies(ports, ports_of(response.json()))
        )

    @has_live_holds
    @rule(number=picks, failed=st.booleans())
    def move(self, number, failed):
        hold = self.a_hold(number)
        response = self.api.move(ref(hold), failed=failed)
        if self.turns_away_a_closed_hold(hold, response):
            return None
        if hold.upgrades:
            return self.refused(response, INVALID_STATE, "move")
        own = set() if hold.node_is_gone else {hold.node_id}
        self.failed_on[hold.id] |= own if failed else set()
        if not (others := set(self.model.candidates(hold)) - own):
            return self.refused(response, NO_CAPACITY, "move")
        self.place(hold, ok(response), others - self.failed_on[hold.id] or others)
        return self.saw("move")

    @has_servers
    @rule(number=picks, size=sizes, ttl=ttls)
    def upgrade(self, number, size, ttl):
        model, server = self.model, pick(self.panel.servers.values(), number)
        hold = Hold(size, model.now + ttl, upgrades=server, node_id=server.node_id)
        key = f"upgrade-{next(self.numbers)}"

        def send(api):
            return api.upgrade(server, key=key, ttl_seconds=ttl, **size)

        if model.upgrade_of(server):
            return self.refused(send(self.api), INVALID_STATE, "upgrade")
        if not model.can_grow(hold):
            return self.refused(send(self.api), NO_CAPACITY, "upgrade")
        hold.id = ok(send(self.api), 201)["id"]
        for earlier in model.line():
            earlier.in_line &= earlier.upgrades is not server
        model.holds.append(hold)
        model.settle()
        self.requests.append((send, [hold]))
        return self.saw("upgrade")

    @has_holds
    @rule(location=locations, size=sizes, number=picks)
    def browse(self, location, size, number):
        model, excluded = self.model, self.a_hold(number)
        body = {"plans": [{"name": "plan", **size}], "locations": LOCATIONS}
        quotes = ok(self.api.store.post("/v1/quotes", json=body))["items"]
        left = [model.remaining(place, size) for place in LOCATIONS]
        assert [(q["fits"], q["remaining"]) for q in quotes] == [(n > 0, n) for n in left]

        shown = self.api.availability(location, **size, exclude=excluded.id)
        with model.without(excluded):
            assert shown["remaining"] == model.remaining(location, size)
            for name in RESOURCES:
                assert shown[f"max_{name}"] == model.largest(location, size, name)

        if self.panel.servers:
            server = pick(self.panel.servers.values(), number)
            limits = ok(self.api.store.get("/v1/upgrades/limits", params={"server_id": server.id}))
            with model.without(model.upgrade_of(server)):
                free = model.available(self.panel.nodes[server.node_id])
            assert limits == {f"max_{r}": n + free[r] for r, n in size_of(server).items()}
        self.saw("browse")

    # Time

    @rule(seconds=waits, sweep=st.booleans())
    def wait(self, seconds, sweep):
        self.shop.database.pass_time(seconds)
        self.model.now += seconds
        if sweep or self.model.line():  # which also does what the line's background job would
            unrecorded = len(self.lapsed_unrecorded())
            assert ok(self.api.admin.post("/v1/admin/expire")) == {"expired": unrecorded}
        self.saw("wait")

    def lapsed_unrecorded(self):
        expired = (hold for hold in self.model.holds if self.model.status(hold) == "expired")
        return [hold for hold in expired if self.recorded[hold.id]["status"] != "expired"]

    # The panel

    def read_the_panel(self, change):
        self.api.sync()
        self.model.settle()
        for hold in self.model.owed_back():
            server, reply = hold.fulfilled_by, self.api.get(ref(hold))
            self.model.give_back(hold)
            assert reply["node_id"] in (hold.node_id, server.node_id)
            hold.node_id, hold.allocations = reply["node_id"], reply["allocations"]
            hold.node_is_gone = reply["at_risk"] == "node_gone"
            self.saw("given back")
        self.saw(change)

    def awaited(self):
        return [
            hold
            for hold in self.model.holds
            if not (hold.upgrades or hold.cancelled or hold.fulfilled_by)
            and not self.panel.find_server(hold.name)
        ]

    @precondition(awaited)
    @rule(number=picks, elsewhere=st.none() | picks, status=st.sampled_from(["installing", None]))
    def a_holds_server_appears(self, number, elsewhere, status):
        hold = pick(self.awaited(), number)
        node = self.model.node_of(hold)
        ports = [allocation["id"] for allocation in hold.allocations]
        if node is None or elsewhere is not None:
            node, ports = pick(self.shop.nodes(), elsewhere or 0), []
        if not ports or any(self.panel.allocations[port].server_id for port in ports):
            ports = None
        self.panel.add_server(
            node, **hold.size, external_id=hold.name, status=status, allocations=ports
        )
        self.read_the_panel("server appears")

    @has_servers
    @rule(number=picks)
    def a_server_is_deleted(self, number):
        self.panel.delete_server(pick(self.panel.servers.values(), number))
        self.read_the_panel("server deleted")

    @has_servers
    @rule(number=picks, memory=st.sampled_from([512, 4096]))
    def a_servers_id_goes_to_another(self, number, memory):
        """As after a restore of the panel. One that somebody is waiting on, if any is."""
        growing = [hold.upgrades for hold in self.model.live() if hold.upgrades]
        server = pick(growing or self.installing() or self.panel.servers.values(), number)
        self.panel.delete_server(server)
        self.panel.add_server(self.panel.nodes[server.node_id], memory, 6000, 200, id=server.id)
        self.read_the_panel("server id reused")

    def installing(self):
        unfinished = ("installing", "install_failed")
        return [server for server in self.panel.servers.values() if server.status in unfinished]

    @precondition(installing)
    @rule(number=picks, end=st.sampled_from(["install_failed", "deleted", None]))
    def an_install_ends(self, number, end):
        """Staff delete a server that has failed."""
        server = pick(self.installing(), number)
        if end == "deleted" or server.status == "install_failed":
            self.panel.delete_server(server)
        else:
            server.status = end
        self.read_the_panel("install failed" if end == "install_failed" else "install ended")

    @has_servers
    @rule(number=picks, size=st.none() | sizes)
    def a_server_is_resized(self, number, size):
        """To the size given, or else to that of its upgrade."""
        growing = [hold.upgrades for hold in self.model.live() if hold.upgrades]
        server = pick(growing or self.panel.servers.values(), number)
        upgrade = self.model.upgrade_of(server)
        for name, amount in (size or (upgrade.size if upgrade else {"memory": 512})).items():
            setattr(server, name, amount)
        self.read_the_panel("server resized")

    @has_servers
    @rule(number=picks, to=picks)
    def a_server_is_transferred(self, number, to):
        server = pick(self.panel.servers.values(), number)
        others = (node for node in self.shop.nodes() if node.id != server.node_id)
        self.panel.transfer(server, pick(others, to))
        self.read_the_panel("server transferred")

    @precondition(lambda self: len(self.panel.servers) < 6)
    @rule(number=picks, memory=st.sampled_from([256, 3072]))
    def staff_take_a_port(self, number, memory):
        """One that is held, if any is."""
        nodes = self.shop.nodes()
        held = [self.panel.allocations[a["id"]] for node in nodes for a in self.model.held(node)]
        if free := [port for port in held if port.server_id is None]:
            port = pick(free, number)
            self.panel.add_server(self.panel.nodes[port.node_id], memory, allocations=[port.id])
        else:
            self.panel.add_server(pick(nodes, number), memory)
        self.read_the_panel("port taken")

    @rule(number=picks, change=st.sampled_from(["maintenance", "moved", "replaced", "id reused"]))
    def a_node_changes(self, number, change):
        node = self.shop.nodes()[number % len(self.shop.nodes())]
        if change == "maintenance":
            node.maintenance_mode = not node.maintenance_mode
        elif change == "moved":
            node.location_id = sum(LOCATIONS) - node.location_id
        else:
            for hold in self.model.holds:
                hold.node_is_gone |= hold.node_id == node.id
            self.panel.delete_node(node)
            same_id = {"id": node.id} if change == "id reused" else {}
            self.shop.add_node(node.location_id, 2048, **same_id)
        self.read_the_panel(f"node {change}")

    # The promises

    @invariant()
    def the_promises_hold(self):
        """Asked of the replica that did not take the call. It then takes the next."""
        self.api, self.other = self.other, self.api
        self.line_up_the_stranded()
        stored = {reply["id"]: reply for reply in self.api.reservations()}
        self.the_line_has_been_served(stored)
        self.no_paid_order_is_lost(stored)
        self.every_answer_is_stored_with_its_event(stored)
        self.every_sale_is_counted_once()
        self.nothing_is_oversold_in_silence(stored)

    def line_up_the_stranded(self):
        """A paid hold that has lost its node is placed before the next sale, even a refused one."""
        for hold in self.model.live():
            if hold.paid and hold.node_is_gone and not (hold.in_line or hold.upgrades):
                hold.in_line = True
                hold.short |= not self.model.candidates(hold)
                for location in LOCATIONS:
                    assert refusal(self.api.reserve(location=location, memory=10**6)) == NO_CAPACITY

    def the_line_has_been_served(self, stored):
        """Promise 9: each that fits has had its turn, in order, and all the others still stand."""
        while hold := next(filter(self.may_have_its_turn, self.model.line()), None):
            self.take_turn(hold, stored[hold.id])
        standing = {key for key, reply in stored.items() if reply["in_line_since"]}
        assert standing == {hold.id for hold in self.model.line()}, "promise 9 is broken"

    def may_have_its_turn(self, hold):
        if hold.upgrades:
            return self.model.can_grow(hold) and not self.model.upgrade_of(hold.upgrades)
        return self.model.candidates(hold)

    def take_turn(self, hold, reply):
        model = self.model
        assert not reply["in_line_since"], f"promise 9 is broken: there is room for {reply}"
        hold.in_line = False
        if hold.upgrades:
            hold.paid, hold.short = True, False
        elif hold.charged:
            if model.is_live(hold) or not model.rivals_of(hold):  # or its order is held again
                hold.borrowed_name = bool(model.rivals_of(hold))
                self.place_again(hold, reply, model.candidates(hold))
                hold.paid = True
                self.saw("shortfall served")
        else:
            self.place(hold, reply, model.candidates(hold))
            hold.deadline = model.now + hold.ttl
            self.saw("offer")

    def no_paid_order_is_lost(self, stored):
        """Promise 9: it has its server or its room, and an alert whenever it cannot go on."""
        model, alerts = self.model, defaultdict(set)
        for alert in order_alerts(self.api):
            alerts[alert["reservation_id"]].add(alert["type"])
        for hold in model.holds:
            server, reply = hold.fulfilled_by, stored[hold.id]
            troubles = {
                "shortfall": hold.short,
                "order_mismatch": model.is_mismatched(hold),
                "install_failed": model.status(hold) == "fulfilled"
                and not hold.delivered
                and server.status == "install_failed",
            }
            lost = f"promise 9 is broken for {reply}"
            assert alerts[hold.id] & set(troubles) == {t for t in troubles if troubles[t]}, lost
            if hold.charged and not hold.delivered and hold.id not in self.refunded:
                has_room = reply["status"] == "confirmed" and not model.risks(hold)
                has_server = server and model.exists(server) and reply["server_id"] == server.id
                assert has_room or has_server or alerts[hold.id], lost
                assert reply["paid_at"], lost
                assert hold.upgrades or reply["external_id"] == hold.name, lost

    def every_answer_is_stored_with_its_event(self, stored):
        """Promises 4 and 5. No sweep runs unless a step asks for one."""
        for event in self.shop.new_events(self.api):
            self.recorded[event["reservation_id"]] = event["data"]
        assert stored.keys() == {hold.id for hold in self.model.holds}
        for hold in self.model.holds:
            reply, expected = stored[hold.id], {"status": self.model.status(hold)}
            if self.model.is_live(hold):
                expected |= {"node_id": hold.node_id, **hold.size}
                assert reply["allocations"] == hold.allocations
            assert {name: reply[name] for name in expected} == expected
            if hold not in self.lapsed_unrecorded():
                assert {name: self.recorded[hold.id][name] for name in expected} == expected

    def every_sale_is_counted_once(self):
        """Promise 3."""
        shown = {
            node["node_id"]: (place, node["allocated"], node["reserved"], node["free_ports"])
            for place in LOCATIONS
            for node in self.api.nodes(place)
        }
        assert shown == {
            node.id: (
                node.location_id,
                self.model.allocated(node),
                self.model.reserved(node),
                sum(map(len, self.model.free_ports(node).values())),
            )
            for node in self.shop.nodes()
        }

    def nothing_is_oversold_in_silence(self, stored):
        """Promise 1, and its stated limit: what the panel's staff broke shows as `at_risk`."""
        held = [port["id"] for node in self.shop.nodes() for port in self.model.held(node)]
        assert len(held) == len(set(held))
        for hold in self.model.holds:
            risks, shown = self.model.risks(hold), stored[hold.id]["at_risk"]
            if self.lapsed_unrecorded():  # A warning may outlast its cause until the next write.
                assert shown or not risks
            else:
                assert shown in (risks or {None})
