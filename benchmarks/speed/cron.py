"""What `roost expire` costs cron each minute, against merely importing its main libraries."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from benchmarks import rig
from benchmarks.speed.report import Figure, Measure, medians

IMPORTS = (sys.executable, "-c", "import asyncpg, sqlalchemy, pydantic_settings, typer")
EXPIRE, LIBRARIES = Measure("`roost expire`, ms"), Measure("Importing the libraries, ms")


def cron(cluster_url: str, rounds: int) -> Iterator[Figure]:
    variables = rig.environment({"ROOST_DATABASE_URL": rig.new_database(cluster_url)})

    def timed(command: Sequence[str]) -> float:
        began = time.perf_counter()
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return (time.perf_counter() - began) * 1000

    timed([*rig.ROOST, "migrate"])
    commands = {EXPIRE: (*rig.ROOST, "expire"), LIBRARIES: IMPORTS}
    found = medians((name, timed(each)) for _ in range(rounds) for name, each in commands.items())
    yield Measure("`roost expire` against the imports", at_most=2), found[EXPIRE] / found[LIBRARIES]
    yield from found.items()
