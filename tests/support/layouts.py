"""Fleets with their servers, made of plain values, for the planner of moves."""

from collections import Counter
from dataclasses import dataclass, field, replace

from app.moves.planning.goals import Fit, Grow, Vacate
from app.moves.planning.layout import NOWHERE, Layout, Mover
from app.moves.planning.planner import TimeLimit, plan
from app.placement.ports import Address, Allocation, PortPool, PortRequest
from app.placement.request import PlacementRequest
from app.placement.rules import RuleBook
from app.placement.sizes import Size, total
from tests.support.fleets import fleet, machine

PATIENT = TimeLimit(in_all=120, for_ties=20)  # so that a busy machine changes no result


@dataclass
class Box:
    """A node. Its ports are {ip: numbers}."""

    memory: int
    cpu: int | None = None
    disk: int | None = None
    ports: dict = field(default_factory=lambda: {"192.0.2.1": range(25565, 25665)})
    policy: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    node: int  # nodes and servers are numbered from 1, in the order given
    memory: int
    cpu: int = 0
    disk: int = 1
    ports: tuple | None = None  # (ip, number) pairs; by default its node's next free one
    labels: frozenset = frozenset()
    dedicated: bool = False

    @property
    def size(self):
        return Size(self.memory, self.cpu, self.disk)


class Scene:
    def __init__(self, boxes, servers, rules=()):
        ports = {
            node: {
                (ip, port): Allocation(node * 10**6 + index * 10**5 + port, ip, port)
                for index, (ip, numbers) in enumerate(box.ports.items())
                for port in numbers
            }
            for node, box in enumerate(boxes, 1)
        }
        unused = {node: iter(each) for node, each in ports.items()}
        self.movers = []
        for number, server in enumerate(servers, 1):
            own = [next(unused[server.node])] if server.ports is None else server.ports
            asked = PortRequest(len(own), dedicated_ip=server.dedicated)
            request = PlacementRequest(server.size, asked, server.labels)
            allocations = tuple(ports[server.node][each] for each in own)
            self.movers.append(
                Mover(number, server.node, request, server.size, allocations, f"s{number}")
            )
        taken = {port for mover in self.movers for port in mover.allocations}
        counts, nodes = Counter(server.node for server in servers), []
        for node, box in enumerate(boxes, 1):
            pool = PortPool(
                Address.of(
                    ip, ((p.id, p.port, p in taken) for p in ports[node].values() if p.ip == ip)
                )
                for ip in box.ports
            )
            for mover in self.movers:
                if mover.node_id == node and mover.request.ports.dedicated_ip:
                    pool = pool.holding((), mover.allocations[0].ip)
            used = total(server.size for server in servers if server.node == node)
            mirrored = machine(
                node, box.memory, box.cpu, box.disk, used=used, server_count=counts[node]
            )
            nodes.append(replace(mirrored, ports=pool))
        policies = {node: box.policy for node, box in enumerate(boxes, 1) if box.policy}
        self.fleet = fleet(*nodes, nodes=policies)
        book = RuleBook(rules)
        members = {m.member: m.node_id for m in self.movers if book.binds(m.member)}
        self.layout = Layout(self.fleet, book, members)

    def empty(self, node_id, limit=PATIENT):
        return plan(self.layout.closing(node_id), self.movers, Vacate(node_id), limit)

    def make_room(self, memory, cpu=0, disk=1, limit=PATIENT, **more):
        order = Mover("order", NOWHERE, PlacementRequest(Size(memory, cpu, disk), **more))
        return plan(self.layout, self.movers, Fit(order), limit)

    def upgrade(self, server_id, memory, cpu=0, disk=1, limit=PATIENT):
        goal = Grow(self.movers[server_id - 1], Size(memory, cpu, disk))
        return plan(self.layout, self.movers, goal, limit)


def moves(solution):
    return [(step.mover.id, step.to_node_id) for step in solution.steps]
