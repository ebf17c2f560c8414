"""Databases and servers to measure, each in processes of its own, on loopback."""

import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncpg
import httpx

from app.demo.panel import SimulatedPanel
from benchmarks.client import HOST
from benchmarks.load import Target
from benchmarks.ports import free_port

WORKERS = 2
READY_SECONDS = 300
ROOST = (sys.executable, "-m", "app.cli")


def sql(url: str, statement: str, *arguments: object) -> list[Any]:
    async def run() -> list[Any]:
        connection = await asyncpg.connect(url)
        try:
            return list(await connection.fetch(statement, *arguments))
        finally:
            await connection.close()

    return asyncio.run(run())


def new_database(cluster_url: str) -> str:
    name = f"bench_{secrets.token_hex(4)}"
    sql(cluster_url, f"CREATE DATABASE {name}")
    return urlsplit(cluster_url)._replace(path=f"/{name}").geturl()


def drop_database(cluster_url: str, url: str) -> None:
    sql(cluster_url, f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")


def environment(given: Mapping[str, str]) -> dict[str, str]:
    """The caller's own Roost settings must not reach what is measured."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ROOST_")}
    return {**kept, "PYTHONPATH": str(Path(__file__).parents[1]), **given}


@contextmanager
def serving(
    command: Sequence[str | Path], variables: Mapping[str, str], ready_url: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server with its log going to a file, as in production, until the block ends."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as file:
        process = subprocess.Popen(
            command, cwd=folder, env=environment(variables), stdout=file, stderr=file
        )
        try:
            deadline = time.monotonic() + READY_SECONDS
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
            process.wait()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).status_code == 200
    return False


@dataclass(frozen=True)
class Roost:
    process: subprocess.Popen[bytes]
    store: Target
    admin: httpx.Client


@contextmanager
def roost(
    panel: SimulatedPanel,
    database_url: str,
    *,
    ready: str = "/readyz",
    workers: int = WORKERS,
    **settings: Any,
) -> Iterator[Roost]:
    """`roost serve` with a stored key for the shop, and default settings but for those given."""
    port, admin_key = free_port(), secrets.token_hex(16)
    given = {"panel_url": panel.url, "panel_key": panel.key, "database_url": database_url}
    given |= {"admin_key": admin_key, **{name: str(value) for name, value in settings.items()}}
    variables = {f"ROOST_{name.upper()}": value for name, value in given.items()}
    command = [*ROOST, "serve", "--port", str(port), "--workers", str(workers)]
    url = f"http://{HOST}:{port}"
    with (
        serving(command, variables, url + ready) as process,
        httpx.Client(
            base_url=url, headers=bearer(admin_key), timeout=120, trust_env=False
        ) as admin,
    ):
        store_key = subprocess.check_output(
            [*ROOST, "keys", "create", "--role", "store", "--client", "shop"],
            env=environment(variables),
            stderr=subprocess.DEVNULL,
            text=True,
        )
        yield Roost(process, Target(port, bearer(store_key.strip())), admin)


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}
