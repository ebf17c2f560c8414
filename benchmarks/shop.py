"""What a shop asks of Roost, and a fleet on which that never runs out."""

import secrets
from random import Random
from typing import Any

from app.demo.panel import SimulatedPanel
from benchmarks.client import Connection, Reply
from benchmarks.rig import Roost

LOCATION = "eu"
PORTS = 100_000  # over the whole fleet
NODE_MEMORY = 2**24
NODE_DISK = 2**27
NODE_THREADS = 4096
ORDER: dict[str, object] = {"location": LOCATION, "memory": 1024, "cpu": 100, "disk": 10240}


def server_order(**fields: object) -> dict[str, Any]:
    """A billing module's order for a server of that size, in the panel's protocol."""
    return {
        "external_id": secrets.token_hex(8),
        "name": "Survival",
        "user": 1,
        "egg": 1,
        "docker_image": "games/demo",
        "startup": "./run",
        "environment": {},
        "limits": {"memory": 1024, "swap": 0, "disk": 10240, "io": 500, "cpu": 100},
        "feature_limits": {"databases": 0, "backups": 0},
        **fields,
    }


def add_roomy_nodes(panel: SimulatedPanel, count: int) -> None:
    for _ in range(count):
        panel.add_node(NODE_MEMORY, NODE_DISK, ports=PORTS // count)


def limit_cpu(roost: Roost) -> None:
    policy = {"defaults": {"cpu_threads": NODE_THREADS}}
    roost.admin.put("/v1/admin/policy", json=policy).raise_for_status()


async def hold(connection: Connection, random: Random, **more: object) -> Reply:
    order, key = ORDER | more, secrets.token_hex(16)
    return await connection.call(201, "POST", "/v1/reservations", order, Idempotency_Key=key)


def slider_amounts(random: Random) -> tuple[int, int, int]:
    """MiB of memory, threads and GiB of disk. They vary, so that no answer can be reused."""
    return random.randint(512, 16384), random.randint(1, 8), random.randint(1, 100)


async def availability(connection: Connection, random: Random) -> Reply:
    memory, threads, disk_gb = slider_amounts(random)
    query = f"memory={memory}&cpu={threads * 100}&disk={disk_gb * 1024}"
    return await connection.call(200, "GET", f"/v1/locations/{LOCATION}/availability?{query}")
