"""The contract as plainly as it can be put: nothing is cached, and every sum is made afresh.

Servers and ports are read straight from the simulated panel. The model does not choose nodes: it
says which ones would do, and is then told where a hold went.
"""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.support.port_requests import count_of, satisfies, ways

RESOURCES = ("memory", "cpu", "disk")
CPU_THREADS = 4


def size_of(server):
    return {resource: getattr(server, resource) for resource in RESOURCES}


@dataclass(eq=False)
class Hold:
    size: dict
    deadline: int = 0
    location_id: int | None = None  # where it was ordered
    ports: dict = field(default_factory=dict)
    name: str | None = None  # the external id that its server will have
    named: bool = False  # whether Roost has been told that id
    upgrades: object = None  # the server that is to grow
    id: str | None = None
    node_id: int | None = None
    allocations: list = field(default_factory=list)
    node_is_gone: bool = False
    older_servers: list = field(default_factory=list)  # those that were there when it was made
    charged: bool = False  # whether a `confirm` has been sent, whatever the answer
    paid: bool = False  # whether that took its deadline away
    short: bool = False  # whether a refused payment is still unresolved
    borrowed_name: bool = False  # whether another live hold had that id first
    delivered: bool = False  # whether its server has been seen installed
    cancelled: bool = False
    fulfilled_by: object = None
    waits: bool = False  # whether it was made to wait, and has not had its turn
    ttl: int = 0
    in_line: bool = False  # as a shortfall
    turn: int = 0  # grows with the time of its first payment, or else of its joining the line


class Model:
    def __init__(self, panel):
        self.panel = panel
        self.now = 0
        self.holds = []
        self.exclusive = {}  # server id: (server, node id, IP)

    def status(self, hold):
        if hold.cancelled:
            return "cancelled"
        if hold.fulfilled_by:
            return "fulfilled"
        if hold.paid:
            return "confirmed"
        if self.now >= hold.deadline:
            return "expired"
        return "waiting" if hold.waits else "pending"

    def is_open(self, hold):
        return self.status(hold) in ("waiting", "pending", "confirmed")

    def line(self):
        """Every location's together, since they share no room."""
        waiting = (hold for hold in self.holds if self.status(hold) == "waiting")
        paid = (hold for hold in self.holds if hold.in_line and (hold.short or hold.paid))
        return sorted([*waiting, *paid], key=lambda hold: (not hold.charged, hold.turn))

    def is_live(self, hold):
        return self.status(hold) in ("pending", "confirmed")

    def live(self, node=None):
        here = (hold for hold in self.holds if node is None or self.node_of(hold) is node)
        return [hold for hold in here if self.is_live(hold)]

    def node_of(self, hold):
        return None if hold.node_is_gone else self.panel.nodes.get(hold.node_id)

    def exists(self, server):
        """Its id may have been given to another."""
        return self.panel.servers.get(server.id) is server

    def rivals_of(self, hold):
        named = (other for other in self.holds if other.named and other.name == hold.name)
        return [other for other in named if other is not hold and self.is_open(other)]

    def upgrade_of(self, server):
        return next((hold for hold in self.live() if hold.upgrades is server), None)

    @contextmanager
    def without(self, hold):
        everything, self.holds = self.holds, [other for other in self.holds if other is not hold]
        try:
            yield
        finally:
            self.holds = everything

    # Amounts

    def charge(self, hold):
        present = size_of(hold.upgrades) if hold.upgrades else dict.fromkeys(RESOURCES, 0)
        return {name: max(0, hold.size[name] - present[name]) for name in RESOURCES}

    def allocated(self, node):
        return _sum(map(size_of, self.panel.servers_on(node)))

    def reserved(self, node):
        return _sum(map(self.charge, self.live(node)))

    def balance(self, node):
        """Below zero on an overfull node."""
        limit = {"memory": node.memory, "cpu": CPU_THREADS * 100, "disk": node.disk}
        used = _sum([self.allocated(node), self.reserved(node)])
        return {name: limit[name] - used[name] for name in RESOURCES}

    def available(self, node):
        return {name: max(0, left) for name, left in self.balance(node).items()}

    def has_room(self, node, charge):
        return all(charge[name] <= left for name, left in self.available(node).items())

    # Ports

    def held(self, node):
        return [allocation for hold in self.live(node) for allocation in hold.allocations]

    def closed_ips(self, node):
        dedicated = (hold for hold in self.live(node) if hold.ports.get("dedicated_ip"))
        return {allocation["ip"] for hold in dedicated for allocation in hold.allocations} | {
            ip for _, node_id, ip in self.exclusive.values() if node_id == node.id
        }

    def used_ips(self, node, but_for=None):
        others = (a for a in self.panel.allocations_on(node) if a.server_id not in (None, but_for))
        return {allocation.ip for allocation in others} | {a["ip"] for a in self.held(node)}

    def free_ports(self, node, request=None):
        """Port numbers by IP."""
        closed = self.closed_ips(node)
        if request and request.get("dedicated_ip"):
            closed |= self.used_ips(node)
        held = {allocation["id"] for allocation in self.held(node)}
        free = defaultdict(set)
        for allocation in self.panel.allocations_on(node):
            if not (allocation.server_id or allocation.id in held or allocation.ip in closed):
                free[allocation.ip].add(allocation.port)
        return free

    def has_ports(self, node, request):
        by_ip = self.free_ports(node, request).values()
        return count_of(request) == 0 or any(any(ways(request, free)) for free in by_ip)

    def may_give(self, node, request, allocations):
        free = self.free_ports(node, request)
        real = [
            {"id": allocation.id, "ip": allocation.ip, "port": allocation.port}
            for allocation in self.panel.allocations_on(node)
            if allocation.port in free[allocation.ip]
        ]
        return (
            all(allocation in real for allocation in allocations)
            and len({allocation["ip"] for allocation in allocations}) <= 1
            and satisfies(request, [allocation["port"] for allocation in allocations])
        )

    # Placing

    def sellable(self, location_id):
        here = self.panel.nodes_in(self.panel.locations[location_id])
        return [node for node in here if not node.maintenance_mode]

    def candidates(self, hold):
        with self.without(hold):
            return [
                node.id
                for node in self.sellable(hold.location_id)
                if self.has_room(node, hold.size) and self.has_ports(node, hold.ports)
            ]

    def remaining(self, location_id, size):
        """How many holds of this size, with any one port each."""
        return sum(
            min(
                sum(map(len, self.free_ports(node).values())),
                *(left // size[name] for name, left in self.available(node).items() if size[name]),
            )
            for node in self.sellable(location_id)
        )

    def largest(self, location_id, size, resource):
        amounts = [
            self.available(node)[resource]
            for node in self.sellable(location_id)
            if self.has_room(node, {**size, resource: 0}) and self.has_ports(node, {})
        ]
        return max(amounts, default=0)

    def cart_fits(self, items):
        """For items that ask only for a number of ports, which are all alike on one IP."""
        if not items:
            return True
        item, rest = items[0], items[1:]
        for node_id in self.candidates(item):
            for ip, free in self.free_ports(self.panel.nodes[node_id]).items():
                if len(free) < count_of(item.ports):
                    continue
                ports = [
                    {"id": allocation.id, "ip": ip, "port": allocation.port}
                    for allocation in self.panel.allocations_on(self.panel.nodes[node_id])
                    if allocation.ip == ip and allocation.port in free
                ][: count_of(item.ports)]
                self.holds.append(Hold(item.size, paid=True, node_id=node_id, allocations=ports))
                found = self.cart_fits(rest)
                self.holds.pop()
                if found:
                    return True
        return False

    def can_grow(self, upgrade):
        with self.without(upgrade):
            return self.has_room(self.panel.nodes[upgrade.upgrades.node_id], self.charge(upgrade))

    def risks(self, hold):
        if not self.is_live(hold):
            return set()
        if (node := self.node_of(hold)) is None:
            return {"node_gone"}
        balance = self.balance(node)
        applies = {
            "node_overfull": any(n and balance[name] < 0 for name, n in self.charge(hold).items())
        }
        if not hold.upgrades:
            with self.without(hold):
                applies |= {
                    "node_moved": node.location_id != hold.location_id,
                    "node_in_maintenance": node.maintenance_mode,
                    "ports_lost": not self.may_give(node, hold.ports, hold.allocations),
                }
        return {risk for risk, true in applies.items() if true}

    # The hand-over

    def server_for(self, hold, paying=False):
        """The server with its id, unless that is plainly another order's."""
        server = self.panel.find_server(hold.name) if hold.named or paying else None
        if server is None or any(server is older for older in hold.older_servers):
            return None
        own_node = self.node_of(hold)
        places = hold.location_id, own_node.location_id if own_node else hold.location_id
        elsewhere = self.panel.nodes[server.node_id].location_id not in places
        resized = abs(server.memory - hold.size["memory"]) * 10 > hold.size["memory"]
        sold = any(other.fulfilled_by is server and not other.upgrades for other in self.holds)
        if (elsewhere and resized and (paying or hold.charged)) or (sold and self.is_live(hold)):
            return None
        return server

    def is_mismatched(self, hold):
        return self.is_live(hold) and hold.named and bool(self.panel.find_server(hold.name))

    def fulfil(self, hold, server):
        place = self._address_of(server)
        as_held = self.is_live(hold) and any(
            place == (hold.node_id, allocation["ip"]) for allocation in hold.allocations
        )
        if self.status(hold) == "waiting":  # If it is given back, it is as an offer made now.
            hold.deadline = self.now + hold.ttl
        hold.fulfilled_by, hold.short, hold.borrowed_name = server, False, False
        hold.waits = hold.in_line = False
        if hold.ports.get("dedicated_ip") and (as_held or self._has_its_ip_alone(server)):
            self.exclusive[server.id] = server, *place

    def settle(self):
        """Draw the consequences of what the panel shows now."""
        for server, node_id, _ in list(self.exclusive.values()):
            if not self.exists(server) or server.node_id != node_id:
                del self.exclusive[server.id]
                if self.exists(server) and self._has_its_ip_alone(server):
                    self.exclusive[server.id] = server, *self._address_of(server)
        waiting = [hold for hold in self.holds if self.is_open(hold) or hold.short]
        for hold in sorted(waiting, key=self._turn_for_its_server):
            if hold.upgrades:
                self._follow(hold)
            elif (server := self.server_for(hold)) and hold.cancelled:
                hold.short = False
            elif server:
                self.fulfil(hold, server)
        for hold in self.holds:
            if (server := hold.fulfilled_by) and self.exists(server):
                hold.delivered |= bool(hold.upgrades) or server.status is None

    def _turn_for_its_server(self, hold):
        server = self.panel.find_server(hold.name) if hold.named else None
        difference = abs(server.memory - hold.size["memory"]) if server else 0
        return not self.is_live(hold), not hold.charged, difference, hold.borrowed_name

    def _follow(self, upgrade):
        server = upgrade.upgrades
        if not self.exists(server):
            if self.is_live(upgrade):
                upgrade.cancelled, upgrade.short = True, upgrade.charged
            upgrade.in_line = False
            return
        upgrade.node_id, upgrade.node_is_gone = server.node_id, False
        if not any(self.charge(upgrade).values()):
            upgrade.fulfilled_by, upgrade.short = server, False

    def owed_back(self):
        """Holds whose server has vanished without ever being installed. The paid come first."""
        owed = (
            hold
            for hold in self.holds
            if hold.fulfilled_by
            and not (hold.delivered or hold.cancelled or self.exists(hold.fulfilled_by))
        )
        return sorted(owed, key=lambda hold: not hold.charged)

    def give_back(self, hold):
        hold.paid = hold.charged
        if self.rivals_of(hold):
            hold.short = hold.borrowed_name = hold.paid
            hold.deadline = self.now
        hold.fulfilled_by = None

    def _address_of(self, server):
        return server.node_id, self.panel.allocations[server.allocation_id].ip

    def _has_its_ip_alone(self, server):
        node_id, ip = self._address_of(server)
        return ip not in self.used_ips(self.panel.nodes[node_id], but_for=server.id)


def _sum(sizes):
    sizes = list(sizes)
    return {name: sum(size[name] for size in sizes) for name in RESOURCES}
