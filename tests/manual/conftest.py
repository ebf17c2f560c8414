import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import ADMIN_KEY, STORE_KEY
from tests.support.processes import Commands


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    commands = Commands(tmp_path_factory.mktemp("demo"))
    try:
        yield commands.start("demo", admin_key=ADMIN_KEY, store_key=STORE_KEY).wait_for()
    finally:
        commands.stop_all()


@pytest.fixture
def paste(demo, tmp_path):
    """Run shell text as a reader would, with each <Label> filled in from the demo's welcome."""

    def printed_as(label):
        return re.search(rf"(?m)^  {label[1]} +(\S+)$", demo.output)[1]

    def paste(script):
        script = re.sub(r"<([A-Z][a-z]+ [a-z]+)>", printed_as, script)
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
