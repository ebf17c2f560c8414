"""Keeping what could explain a breach, since a run cannot be repeated exactly."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import asyncpg

from app.demo.panel import SimulatedPanel
from benchmarks.soak.stage import Stage

TABLES = ("events", "reservations", "claims", "servers", "gone_servers", "location_changes")


async def keep_evidence(stage: Stage, panel: SimulatedPanel) -> Path:
    """Write the replicas' logs, the panel's calls and Roost's rows to a new folder."""
    folder = Path(mkdtemp(prefix="roost-soak-evidence-"))
    for number, replica in enumerate(stage.replicas, 1):
        shutil.copy(replica.log, folder / f"replica-{number}.log")
    started_at = time.time() - time.monotonic()
    calls = (
        f"{started_at + c.at:.3f} {c.method} {c.path} {c.query} {c.body}" for c in panel.requests
    )
    (folder / "panel.log").write_text("\n".join(calls))
    with suppress(OSError, asyncpg.PostgresError):  # A fault may have stopped it.
        for table in TABLES:
            rows = await stage.postgres.fetch(f"SELECT to_json(each)::text FROM {table} AS each")
            (folder / f"{table}.jsonl").write_text("\n".join(rows))
    return folder
