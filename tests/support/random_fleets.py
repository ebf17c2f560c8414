"""Placement's own types, built from the plain values that brute force works on."""

from itertools import count

from app.api.requests import Ports
from app.placement.node import MirroredNode, Node
from app.placement.policy import NodePolicy
from app.placement.ports import Address, PortPool
from app.placement.sizes import NOTHING, Limits


def request_of(ports):
    return Ports.model_validate(ports).to_request()


def pool_of(addresses):
    """From a (free, assigned) pair of port numbers for each IP."""
    ids = count(1)
    return PortPool(
        Address.of(ip, [(next(ids), port, port in assigned) for port in sorted({*free, *assigned})])
        for ip, (free, assigned) in addresses.items()
    )


def node_of(node_id, limits, addresses, *, used=NOTHING, maintenance=False, **policy):
    machine = MirroredNode(
        id=node_id,
        name=f"node-{node_id}",
        fqdn=f"node{node_id}.example.com",
        public=True,
        maintenance_mode=maintenance,
        size=Limits(*limits),
        overallocate=NOTHING,
        ports=pool_of(addresses),
        server_sum=used,
    )
    return Node.of(machine, NodePolicy(**policy))


def random_addresses(random, most_ips=3, most_ports=6):
    return {
        f"192.0.2.{number}": (
            set(random.sample(range(1, 10), random.randint(0, most_ports))),
            {10} if random.random() < 0.4 else set(),
        )
        for number in range(1, random.randint(1, most_ips) + 1)
    }


def random_ranges(random):
    firsts = [random.randint(1, 9) for _ in range(random.randint(1, 3))]
    return [f"{first}-{first + random.randint(0, 4)}" for first in firsts]


def random_ports(random):
    """Any valid request, with every combination of its options."""
    ports = {"count": random.randint(0, 3), "adjacent": random.random() < 0.3}
    if random.random() < 0.6:
        ports |= {"ranges": random_ranges(random), "per_range": random.random() < 0.5}
    return ports | {"dedicated_ip": ports["count"] > 0 and random.random() < 0.2}
