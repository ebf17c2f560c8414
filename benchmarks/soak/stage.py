"""The processes that the soak starts, and may then kill or freeze: Postgres and two replicas."""

import asyncio
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit

import asyncpg
import psutil

from app.db.embedded import throwaway_cluster
from app.db.embedded.address import SOCKET, database_url
from app.db.embedded.cluster import Cluster
from app.demo.panel import SimulatedPanel
from benchmarks.client import HOST
from benchmarks.ports import free_port
from benchmarks.rig import ROOST, environment
from benchmarks.soak.ledger.messages import Request
from benchmarks.soak.relay import PostgresRelay, Relay
from benchmarks.soak.report import Plan
from benchmarks.soak.wire import Wire

SYNC_INTERVAL = 0.5
SETTINGS = {
    "sync_interval": SYNC_INTERVAL,
    "full_sync_interval": 3600,  # The soak asks for its own, so as to know what Roost has seen.
    "panel_budget": 100_000,
    "sweep_interval": 0,
    "gateway": "enforce",
}


class Postgres:
    def __init__(self, url: str) -> None:
        self._url = url
        folder = Path(parse_qs(urlsplit(url).query)["host"][0])
        self.socket = folder / SOCKET
        self._cluster = Cluster(folder.resolve().parents[1])
        self.log = self._cluster.log

    async def fetch(self, statement: str, *arguments: object) -> list[Any]:
        """The first column of each row."""
        connection = await asyncpg.connect(self._url)
        try:
            return [row[0] for row in await connection.fetch(statement, *arguments)]
        finally:
            await connection.close()

    async def crash_and_recover(self) -> None:
        pid = int((self._cluster.folder / "postmaster.pid").read_text().split()[0])
        postmaster = psutil.Process(pid)
        postmaster.suspend()  # so that it starts no child meanwhile
        for process in (*postmaster.children(), postmaster):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self._cluster.start_if_stopped)

    @property
    def recoveries(self) -> int:
        return self.log.read_text(errors="replace").count("automatic recovery in progress")


class Replica:
    """One `roost serve`, with a relay of its own to the database and another to the panel."""

    process: subprocess.Popen[bytes]

    def __init__(
        self,
        folder: Path,
        postgres: Postgres,
        panel: SimulatedPanel,
        keys: Mapping[str, str],
        plan: Plan,
    ) -> None:
        folder.mkdir()
        self.log = folder / "log"
        self.in_service = False  # as a load balancer's health check would have it
        self.wire = Wire(free_port(), keys)
        self.to_postgres = PostgresRelay(folder / SOCKET, postgres.socket)
        self.to_panel = Relay(free_port(), panel.port, mark=keys["panel_key"].encode())
        without = plan.without
        program = (sys.executable, "-m", "benchmarks.soak.without", without) if without else ROOST
        self._command = [*program, "serve", "--port", str(self.wire.port)]
        settings = {
            **SETTINGS,
            **{name: key for name, key in keys.items() if name != "billing_key"},
            "max_staleness": plan.max_staleness,
            "database_url": database_url(folder),
            "panel_url": f"http://{HOST}:{self.to_panel.address}",
        }
        self._variables = {f"ROOST_{name.upper()}": str(value) for name, value in settings.items()}

    def launch(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.log.parent,
                env=environment(self._variables),
                stdout=log,
                stderr=log,
            )

    async def enter_service(self) -> None:
        while not self.in_service:
            if self.process.poll() is not None:
                raise RuntimeError(f"A replica did not start:\n{self.log.read_text()[-2000:]}")
            await asyncio.sleep(0.1)
            with suppress(OSError):
                self.in_service = (await self.wire.send(Request("GET", "/readyz"))).status == 200

    def kill(self) -> int:
        self.in_service = False
        self.process.kill()
        return self.process.wait()


@dataclass(frozen=True)
class Stage:
    postgres: Postgres
    replicas: list[Replica]
    keys: Mapping[str, str]

    @property
    def leader(self) -> Replica:
        """The replica that called the panel with Roost's own key last."""
        return max(self.replicas, key=lambda replica: replica.to_panel.marked_at)

    def other_than(self, replica: Replica) -> Replica:
        return next(each for each in self.replicas if each is not replica)


@asynccontextmanager
async def staged(panel: SimulatedPanel, plan: Plan) -> AsyncIterator[Stage]:
    keys = {name: secrets.token_hex(16) for name in ("admin_key", "store_key")}
    keys |= {"panel_key": panel.add_key(), "billing_key": panel.add_key(write=["servers"])}
    async with AsyncExitStack() as stack:
        postgres = Postgres(stack.enter_context(throwaway_cluster(durable=True)))
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="roost-soak-")))
        replicas = [Replica(folder / name, postgres, panel, keys, plan) for name in "ab"]
        for replica in replicas:
            for relay in (replica.to_postgres, replica.to_panel):
                await relay.open()
                stack.callback(relay.close)
            replica.launch()
            stack.callback(replica.wire.close)
            stack.callback(replica.kill)
        for replica in replicas:
            await replica.enter_service()
        yield Stage(postgres, replicas, keys)
