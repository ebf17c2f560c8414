#!/usr/bin/env python3
"""Run Roost from a checkout. Each command first sets up whatever it needs.

python3 scripts/bootstrap.py demo [--port P]     Roost with a simulated panel
python3 scripts/bootstrap.py test [PYTEST ARGS]  The tests
python3 scripts/bootstrap.py lint                ruff, mypy and import-linter
python3 scripts/bootstrap.py bench NAME [ARGS]   A benchmark, or the soak
python3 scripts/bootstrap.py roost ARGS          Any roost command
python3 scripts/bootstrap.py setup               Also install programs that tests may skip
"""

import sys

# This file keeps to syntax that Python 3.6 can parse, so that it gets this far.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("Roost needs Python 3.11 or newer: install one, and run this script with it.")

import os
import re
import subprocess
from pathlib import Path
from typing import NoReturn

from environment import BIN, DEV_PINS, ROOT, RUN_PINS, prepare_environment

BENCHMARKS = ("speed", "growth", "limits", "overload", "checks", "moves", "soak", "strategies")
LINTERS = ("ruff check", "ruff format --check", "mypy", "lint-imports --no-logo")


def demo(arguments: list[str]) -> NoReturn:
    roost(["demo", *arguments])


def roost(arguments: list[str]) -> NoReturn:
    prepare_environment(RUN_PINS)
    if arguments[:1] == ["demo"] or not database_is_configured():
        provide("postgres")
    become("roost", *arguments)


def test(arguments: list[str]) -> NoReturn:
    prepare_environment(DEV_PINS)
    provide("postgres")
    if not arguments or not Path.cwd().is_relative_to(ROOT):
        os.chdir(ROOT)
    become("pytest", "-n", "3", "--dist", "worksteal", *arguments)  # Many of them mostly wait.


def bench(arguments: list[str]) -> NoReturn:
    name, *options = arguments or [""]
    if name not in BENCHMARKS:
        sys.exit("Name a benchmark: " + ", ".join(BENCHMARKS) + ".")
    prepare_environment(DEV_PINS)
    provide("postgres")
    os.chdir(ROOT)
    become("python", "-m", "benchmarks." + name, *options)


def lint(_: list[str]) -> NoReturn:
    prepare_environment(DEV_PINS)
    commands = map(str.split, LINTERS)
    codes = [subprocess.call([BIN / name, *options], cwd=ROOT) for name, *options in commands]
    sys.exit(1 if any(codes) else 0)


def setup(_: list[str]) -> None:
    prepare_environment(DEV_PINS)
    provide("all")


def database_is_configured() -> bool:
    dotenv = Path(".env").read_bytes() if Path(".env").is_file() else b""
    dotenv = dotenv.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")  # as Windows saves it
    in_dotenv = re.search(rb"(?m)^(export )?ROOST_DATABASE_URL *= *['\"]?\w", dotenv)
    return bool(os.environ.get("ROOST_DATABASE_URL") or in_dotenv)


def provide(program: str) -> None:
    """Runs inside the environment, where it can ask Roost itself whether Postgres will do."""
    code = subprocess.call([BIN / "python", ROOT / "scripts/outside_programs.py", program])
    if code:
        sys.exit(code)


def become(program: str, *arguments: str) -> NoReturn:
    """Replace this process, so that signals reach the program and its exit code is ours."""
    os.environ["PATH"] = os.pathsep.join([str(BIN), *os.get_exec_path()])
    os.execv(BIN / program, [program, *arguments])


def main() -> None:
    commands = {command.__name__: command for command in (demo, test, bench, lint, roost, setup)}
    name, *arguments = sys.argv[1:] or [""]
    if name not in commands:
        print(__doc__, end="")
        sys.exit(0 if name in ("-h", "--help") else 2)
    try:
        commands[name](arguments)
    except OSError as error:
        sys.exit("Set-up failed: " + str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
