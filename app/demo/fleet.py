"""A made-up hosting company's fleet, the same on every run, for the demo to sell from."""

import random
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from app.demo.panel import Location, Node, SimulatedPanel

GIB = 1024
SEED = 25565
CPU_OVERALLOCATE = 300
MINECRAFT_PORTS = range(25565, 25645)
SOURCE_PORTS = range(27015, 27055)
# Billing's service ids so far. Anything higher is free for the demo's own orders.
SERVICE_IDS = range(1, 901)
MINECRAFT_EGG, SOURCE_EGG = 1, 2


@dataclass(frozen=True, slots=True)
class Plan:
    memory: int
    disk: int
    cpu: int
    popularity: int


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    location: str
    memory_gib: int
    disk_gib: int
    threads: int
    sold: float  # The share of its memory, overallocation included, that customers have.
    overallocate: int = 0
    public: bool = True
    in_maintenance: bool = False
    has_free_ports: bool = True
    spare_ip: str | None = None


PLANS = (
    Plan(1 * GIB, 5 * GIB, cpu=50, popularity=3),
    Plan(2 * GIB, 10 * GIB, cpu=100, popularity=7),
    Plan(4 * GIB, 20 * GIB, cpu=200, popularity=7),
    Plan(6 * GIB, 30 * GIB, cpu=200, popularity=2),
    Plan(8 * GIB, 40 * GIB, cpu=300, popularity=2),
    Plan(16 * GIB, 80 * GIB, cpu=400, popularity=1),
)

LOCATIONS = {"eu": "Frankfurt", "us": "Dallas", "ap": "Singapore", "sa": "São Paulo (opening soon)"}

MACHINES = (
    Machine("fra-01", "eu", 128, 1900, threads=32, sold=0.78, overallocate=10),
    Machine("fra-02", "eu", 128, 1900, threads=32, sold=0.55, overallocate=10),
    Machine("fra-03", "eu", 256, 3800, threads=64, sold=0.35, spare_ip="198.51.100.3"),
    Machine("fra-04", "eu", 64, 950, threads=16, sold=0.60, in_maintenance=True),
    Machine("fra-staff", "eu", 32, 480, threads=12, sold=0.40, public=False),
    Machine("dal-01", "us", 128, 1900, threads=32, sold=0.72, overallocate=20),
    Machine("dal-02", "us", 192, 3800, threads=48, sold=0.52),
    Machine("dal-03", "us", 128, 1900, threads=32, sold=0.45, has_free_ports=False),
    Machine("sin-01", "ap", 64, 950, threads=16, sold=0.97),
    Machine("sin-02", "ap", 96, 950, threads=24, sold=0.95),
)

# Pterodactyl does not know a node's processors, so the policy has to say.
DEMO_POLICY: dict[str, Any] = {
    "defaults": {"cpu_overallocate": CPU_OVERALLOCATE},
    "locations": {name: {"reserve": {"memory": 4096, "cpu": 200}} for name in ("eu", "us")},
    "nodes": {
        str(node_id): {"cpu_threads": machine.threads}
        for node_id, machine in enumerate(MACHINES, start=1)
    },
}


def populate(panel: SimulatedPanel) -> None:
    """Fill an empty panel, so that node ids match `DEMO_POLICY`."""
    rng = random.Random(SEED)
    service_ids = rng.sample(SERVICE_IDS, len(SERVICE_IDS))
    with panel.lock:
        locations = {short: panel.add_location(short, long) for short, long in LOCATIONS.items()}
        for machine in MACHINES:
            node = _add_node(panel, machine, locations[machine.location], rng)
            for plan in _plans_sold(machine, rng):
                # One in ten was set up by staff and is unknown to billing.
                external_id = str(service_ids.pop()) if rng.random() < 0.9 else None
                _add_server(panel, node, plan, external_id, rng)
            _add_oddities(panel, machine, node)


def _add_node(
    panel: SimulatedPanel, machine: Machine, location: Location, rng: random.Random
) -> Node:
    return panel.add_node(
        memory=machine.memory_gib * GIB,
        disk=machine.disk_gib * GIB,
        location=location,
        ports=[*MINECRAFT_PORTS, *SOURCE_PORTS],
        name=machine.name,
        fqdn="127.0.0.1",  # the one loopback address that every system has
        # Seeded, or a restarted demo would look like a different panel.
        uuid=str(UUID(int=rng.getrandbits(128), version=4)),
        public=machine.public,
        maintenance_mode=machine.in_maintenance,
        memory_overallocate=machine.overallocate,
        cpu=machine.threads * 100,
        cpu_overallocate=CPU_OVERALLOCATE,
    )


def _plans_sold(machine: Machine, rng: random.Random) -> list[Plan]:
    unsold = machine.memory_gib * GIB * (100 + machine.overallocate) / 100 * machine.sold
    sold = []
    while fitting := [plan for plan in PLANS if plan.memory <= unsold]:
        (plan,) = rng.choices(fitting, weights=[plan.popularity for plan in fitting])
        sold.append(plan)
        unsold -= plan.memory
    return sold


def _add_server(
    panel: SimulatedPanel, node: Node, plan: Plan, external_id: str | None, rng: random.Random
) -> None:
    egg, ports = (
        (MINECRAFT_EGG, MINECRAFT_PORTS) if rng.random() < 0.7 else (SOURCE_EGG, SOURCE_PORTS)
    )
    free = [
        allocation.id
        for allocation in panel.allocations_on(node)
        # The game's default port is left for the demo to ask for by number.
        if allocation.server_id is None and allocation.port in ports[1:]
    ]
    panel.add_server(
        node,
        memory=plan.memory,
        disk=plan.disk,
        cpu=plan.cpu,
        external_id=external_id,
        status="suspended" if rng.random() < 0.04 else None,
        egg=egg,
        allocations=rng.sample(free, 2 if rng.random() < 0.15 else 1),
    )


def _add_oddities(panel: SimulatedPanel, machine: Machine, node: Node) -> None:
    if not machine.public:
        for name in ("Lobby", "Build server", "Plugin testing"):
            panel.add_server(node, memory=0, disk=0, cpu=0, name=name)
    if machine.spare_ip:
        panel.add_ports(node, [*MINECRAFT_PORTS[:10], *SOURCE_PORTS[:10]], ip=machine.spare_ip)
    if not machine.has_free_ports:
        for allocation in panel.allocations_on(node):
            if allocation.server_id is None:
                panel.delete_allocation(allocation.id)
