"""Run each part of the benchmark several times, and print Markdown tables."""

import argparse
from collections.abc import Callable, Iterable

from app.db.embedded import throwaway_cluster
from benchmarks.speed.cron import cron
from benchmarks.speed.gateway import gateway
from benchmarks.speed.report import Figure, table
from benchmarks.speed.sales import sales
from benchmarks.speed.stock import stock

PARTS: dict[str, Callable[[str, argparse.Namespace], Iterable[Figure]]] = {
    "sales": lambda url, given: sales(url, given.rounds, given.seconds, rival=given.placement),
    "stock": lambda url, given: stock(url, given.rounds, given.seconds),
    "gateway": lambda url, given: gateway(url, given.rounds),
    "cron": lambda url, given: cron(url, given.rounds),
}


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.speed", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="each with a new Postgres")
    parser.add_argument("--rounds", type=int, default=3, help="in each run")
    parser.add_argument("--seconds", type=float, default=5, help="for each load in each round")
    parser.add_argument("--no-placement", dest="placement", action="store_false")
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    options = parser.parse_args()

    for part in [options.only] if options.only else PARTS:
        figures: list[Figure] = []
        for _ in range(options.runs):
            with throwaway_cluster(durable=True) as cluster_url:
                figures += PARTS[part](cluster_url, options)
        print(*table(part.capitalize(), figures), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
