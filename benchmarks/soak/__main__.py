import signal
import sys
from typing import Annotated

import typer

from app.demo.panel.model import Flavour
from benchmarks.soak.report import Plan
from benchmarks.soak.run import soak
from benchmarks.soak.without import Protection

BOTH_PANELS: list[Flavour] = ["pterodactyl", "pelican"]


def main(
    operations: Annotated[int, typer.Option(min=1, help="On each panel.")] = Plan.operations,
    faults: Annotated[int, typer.Option(min=0, help="Times that each fault fires.")] = Plan.faults,
    seed: Annotated[int, typer.Option(help="Fixes the choices, not the timing.")] = Plan.seed,
    without: Annotated[Protection | None, typer.Option(help="Take it out, and fail.")] = None,
    panel: Annotated[Flavour | None, typer.Option(help="Simulate only this one.")] = None,
) -> None:
    """Check Roost's promises under buyers and faults. Exits with 1 if the run fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the replicas are ended
    sys.setswitchinterval(0.0005)  # or the panel's threads would hold up the database's relays
    for flavour in [panel] if panel else BOTH_PANELS:
        report = soak(Plan(operations, faults, seed, without, flavour))
        print(report, flush=True)
        if report.failures:
            raise typer.Exit(1)


typer.run(main)
