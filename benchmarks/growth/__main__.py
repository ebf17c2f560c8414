"""Measure how Roost copes with a long history, a long line and a large fleet."""

import argparse
import logging

import structlog

from app.db.embedded import throwaway_cluster
from benchmarks.growth import fleet
from benchmarks.growth.history import history
from benchmarks.growth.line import line

PARTS = ("history", "line", "fleet", "budget")


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.growth", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="all of them if left out")
    parser.add_argument("--reservations", type=int, default=1_000_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5, help="of holds")
    parser.add_argument("--seconds", type=float, default=5, help="for each round of holds")
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))

    for part in [options.part] if options.part else PARTS:
        with throwaway_cluster(durable=True) as url:
            if part == "history":
                tables = history(url, options.reservations, options.rounds, options.seconds)
            elif part == "line":
                tables = line(url, options.waiting, options.rounds, options.seconds)
            elif part == "fleet":
                tables = fleet.with_budget_lifted(url, options.nodes)
            else:
                tables = fleet.within_default_budget(url, options.nodes)
            for table in tables:
                print(table, flush=True)


if __name__ == "__main__":
    main()
