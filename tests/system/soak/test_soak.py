"""The soak, kept short, and the proof that it can fail."""

import subprocess
import sys

import pytest

from benchmarks.rig import environment


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment({})
    )


def soak(options):
    return run("-m", "benchmarks.soak", *options.split())


def test_the_promises_hold_through_every_fault():
    done = soak("--operations 1000 --faults 1 --panel pelican")

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("Passed.\n")


@pytest.mark.parametrize(
    ("protection", "promise"),
    [
        ("lock", "No oversell"),
        ("hand-over", "Counted once"),
        ("idempotency", "Answered means stored"),
        ("in-flight-charge", "Counted once"),
    ],
)
def test_a_missing_protection_is_caught_by_the_promise_that_it_breaks(protection, promise):
    done = soak(f"--operations 2000 --faults 0 --without {protection}")

    assert done.returncode == 1
    assert f"FAILED. {promise}: " in done.stdout, done.stdout + done.stderr


def test_the_ledger_imports_nothing_of_roosts():
    done = run("-c", "import sys, benchmarks.soak.ledger.inspector; print(*sys.modules)")

    assert "benchmarks.soak.ledger.sales" in done.stdout.split()
    assert "app" not in done.stdout.split()
