import os
import shutil
import subprocess
import sys

import pytest

from app.db.embedded import embedded_cluster, postgres_program
from tests.support.paths import ROOT

HOLD_A_CLUSTER = """
import pathlib, signal, sys
from app.db.embedded import embedded_cluster, throwaway_cluster

signal.signal(signal.SIGINT, lambda *_: None)  # It drains until told to leave.
if sys.argv[1:]:
    cluster = embedded_cluster(pathlib.Path(sys.argv[1]), durable=False)
else:
    cluster = throwaway_cluster(durable=False)
with cluster as url:
    print(url, flush=True)
    sys.stdin.readline()
"""


class Roost(subprocess.Popen):
    """Another process, in its own process group, that uses a cluster until told to leave."""

    def __init__(self, *data_dir):
        super().__init__(
            [sys.executable, "-c", HOLD_A_CLUSTER, *data_dir],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def says(self):
        return self.stdout.readline().strip()

    def leave(self):
        self.communicate(timeout=60)
        return self.returncode


@pytest.fixture
def start_roost():
    started = []

    def start(*data_dir):
        started.append(Roost(*data_dir))
        return started[-1]

    yield start
    for roost in started:
        with roost:  # Closes its input, which tells it to leave, and waits.
            pass


@pytest.fixture(scope="session")
def sql():
    psql = postgres_program("psql")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}

    def run(url, statement, **options):
        command = [psql, "--no-psqlrc", "-qAt", url, "--command", statement]
        return subprocess.run(
            command, env=env, capture_output=True, text=True, check=True, **options
        ).stdout.strip()

    return run


@pytest.fixture(scope="session")
def _template(tmp_path_factory, sql):
    folder = tmp_path_factory.mktemp("template")
    with embedded_cluster(folder, durable=False) as url:
        sql(url, "CREATE TABLE holds (name text)")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def data_dir(tmp_path, _template):
    """A stopped cluster with an empty `holds` table, in a folder that no other user can enter."""
    yield shutil.copytree(_template, tmp_path / "data")
    shutil.rmtree(tmp_path)
