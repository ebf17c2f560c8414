"""OpenStack Placement, from an environment of its own, under gunicorn."""

import subprocess
import tempfile
import uuid
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import platformdirs
import uvloop

from benchmarks import shop
from benchmarks.client import HOST, Connection
from benchmarks.load import Target
from benchmarks.ports import free_port
from benchmarks.rig import WORKERS, new_database, serving

PINS = Path(__file__).with_name("requirements.txt")
HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.39"}
INVENTORY = {
    "VCPU": {"total": shop.NODE_THREADS},
    "MEMORY_MB": {"total": shop.NODE_MEMORY},
    "DISK_GB": {"total": shop.NODE_DISK // 1024},
}
OWNER = {"project_id": "shop", "user_id": "shop", "consumer_type": "INSTANCE"}


def install() -> Path:
    """Returns the folder of its programs. It is kept for the next run."""
    home = platformdirs.user_cache_path("roost") / "placement"
    receipt = home / PINS.name
    if not receipt.exists() or receipt.read_text() != PINS.read_text():
        venv.create(home, clear=True, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "-qq", "--requirement", PINS], check=True)
        receipt.write_text(PINS.read_text())
    return home / "bin"


@contextmanager
def placement(programs: Path, cluster_url: str, nodes: int) -> Iterator[Target]:
    url = new_database(cluster_url).replace("postgresql:", "postgresql+psycopg2:")
    target = Target(free_port(), HEADERS)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "placement.conf")
        config.write_text(f"[api]\nauth_strategy=noauth2\n[placement_database]\nconnection={url}\n")
        manage = [programs / "placement-manage", "--config-file", config, "db", "sync"]
        subprocess.run(list(map(str, manage)), check=True, capture_output=True)
        address = f"{HOST}:{target.port}"
        command = [str(programs / "gunicorn"), "--workers", str(WORKERS), "--bind", address]
        command += ["--no-control-socket", "--timeout", "120", "placement.wsgi.api:application"]
        with serving(command, {"OS_PLACEMENT_CONFIG_DIR": folder}, f"http://{address}/"):
            uvloop.run(_add_nodes(Connection(target.port, HEADERS), nodes))
            yield target


async def _add_nodes(connection: Connection, count: int) -> None:
    for number in range(count):
        provider = {"name": f"node-{number}", "uuid": str(uuid.uuid4())}
        await connection.call(200, "POST", "/resource_providers", provider)
        stock = {"resource_provider_generation": 0, "inventories": INVENTORY}
        path = f"/resource_providers/{provider['uuid']}/inventories"
        await connection.call(200, "PUT", path, stock)


async def hold(connection: Connection, random: Random) -> None:
    """Two calls: one finds a node, and one claims it."""
    found = await _candidate(connection, memory=1024, threads=1, disk_gb=10)
    claim = {"allocations": found["allocations"], "consumer_generation": None, **OWNER}
    await connection.call(204, "PUT", f"/allocations/{uuid.uuid4()}", claim)


async def availability(connection: Connection, random: Random) -> None:
    await _candidate(connection, *shop.slider_amounts(random))


async def _candidate(connection: Connection, memory: int, threads: int, disk_gb: int) -> Any:
    resources = f"MEMORY_MB:{memory},VCPU:{threads},DISK_GB:{disk_gb}"
    path = f"/allocation_candidates?resources={resources}&limit=1"
    [found] = (await connection.call(200, "GET", path)).json()["allocation_requests"]
    return found
