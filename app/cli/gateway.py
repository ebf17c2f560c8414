"""`roost gateway`."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import typer

from app.cli.database import run_with_database
from app.cli.output import AsJson, count, print_table
from app.gateway.report import Report, observed_report
from app.settings import Settings

commands = typer.Typer(help="The gateway for unmodified billing modules.", no_args_is_help=True)

_LINES = {
    "seen": "Seen",
    "refused": "Would have been refused",
    "oversold": "Oversold a node",
    "elsewhere": "Would have gone elsewhere",
    "unjudged": "Could not be judged",
}


@commands.command()
def report(
    days: Annotated[int, typer.Option(min=1, max=3650, help="How far to look back.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Sum up what `enforce` would have done with the calls that `observe` has seen."""
    found = run_with_database(Settings.load(), lambda database: observed_report(database, days))
    if as_json:
        print(json.dumps(_document(found), indent=2))
    elif found.since is None:
        print(f"No order was observed in the last {count(days, 'day')}.")
        print("Set ROOST_GATEWAY=observe, and send the billing system's three routes to Roost.")
    else:
        _print(found)


def _print(found: Report) -> None:
    print(f"Observed since {found.since:%Y-%m-%d %H:%M} UTC.\n")
    print_table(
        ["", "Orders", "Resizes"],
        [
            (title, getattr(found.orders, key), getattr(found.resizes, key))
            for key, title in _LINES.items()
        ],
    )
    if found.refused_for:
        print(f"\nRefusals by cause: {_listed(found.refused_for, '{}')}.")
    if found.oversold_nodes:
        print(f"Oversold: {_listed(found.oversold_nodes, 'node {}')}.")
    print("\nEach call is a gateway.observed event in /v1/admin/events.")


def _listed(counts: Counter[Any], name: str) -> str:
    return ", ".join(f"{name.format(key)} ({number})" for key, number in counts.most_common(10))


def _document(found: Report) -> dict[str, object]:
    return {
        "since": found.since and f"{found.since:%Y-%m-%dT%H:%M:%SZ}",
        "orders": asdict(found.orders),
        "resizes": asdict(found.resizes),
        "refused_for": found.refused_for,
        "oversold_nodes": found.oversold_nodes,
    }
