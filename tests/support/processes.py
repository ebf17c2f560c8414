"""The `roost` command, run as a user runs it."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from benchmarks.ports import free_port
from tests.support.client import Api
from tests.support.replica import eventually

ROOST = Path(sys.executable).with_name("roost")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def outside_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing_program(name)


def missing_program(name):
    """Skip without it, but never in CI, where a skip would hide a missing install step."""
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed: `python3 scripts/bootstrap.py setup` installs it")


class Service:
    """A running `roost serve` or `roost demo`."""

    def __init__(self, process, port, output):
        self.process, self.port, self._output = process, port, output
        self.api = Api(f"http://127.0.0.1:{port}")

    @property
    def output(self):
        return self._output.read_text()

    def answers(self, path):
        assert self.process.poll() is None, self.output
        try:
            return self.api.anyone.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def wait_for(self, path="/readyz"):
        eventually(lambda: self.answers(path), seconds=60)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Commands:
    def __init__(self, folder, program=ROOST):
        self.folder, self.program = folder, program
        self.settings = {"data_dir": folder / "data"}
        self._services = []

    def run(self, *arguments, **settings):
        return subprocess.run(
            [self.program, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
            **self._context(settings),
        )

    def output(self, *arguments, **settings):
        done = self.run(*arguments, **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def complaint(self, *arguments, **settings):
        """The one line with which the command failed."""
        done = self.run(*arguments, **settings)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        [line] = done.stderr.splitlines()
        return line

    def start(self, *arguments, port=None, **settings):
        port = port or free_port()
        output = self.folder / f"output-{len(self._services)}.txt"
        with output.open("w") as file:
            process = subprocess.Popen(
                [self.program, *map(str, arguments), "--port", str(port)],
                stdout=file,
                stderr=file,
                **self._context(settings),
            )
        self._services.append(Service(process, port, output))
        return self._services[-1]

    def stop_all(self):
        for service in self._services:
            service.api.close()
            service.stop()

    def _context(self, settings):
        given = {**self.settings, **settings}
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("ROOST_")},
            **{
                f"ROOST_{name.upper()}": str(value)
                for name, value in given.items()
                if value is not None
            },
        }
        return {"cwd": self.folder, "env": environment}
