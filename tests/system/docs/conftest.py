import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.client import bearer
from tests.support.processes import Commands


def printed(demo, label):
    return re.search(rf"(?m)^  {label} +(\S+)$", demo.output)[1]


@contextmanager
def started_demo(folder, *options):
    """Started with nothing set, and called with the keys that it prints."""
    commands = Commands(folder)
    try:
        demo = commands.start("demo", *options).wait_for()
        demo.api.admin.headers.update(bearer(printed(demo, "Admin key")))
        demo.api.store.headers.update(bearer(printed(demo, "Store key")))
        yield demo
    finally:
        commands.stop_all()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with started_demo(tmp_path_factory.mktemp("demo")) as demo:
        yield demo


@pytest.fixture
def paste(demo, tmp_path):
    """Run shell text as a reader would, with each <Label> filled in from the demo's welcome."""

    def paste(script):
        script = re.sub(r"<([A-Z][a-z]+ [a-z]+)>", lambda label: printed(demo, label[1]), script)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["sh", "-euc", script.replace("http://127.0.0.1:8000", demo.api.url)],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    return paste
