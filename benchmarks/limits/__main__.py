"""Send the dearest legal request of each kind to a Roost with 1,000 nodes and 1 GiB.

python -m benchmarks.limits [PART ...]

Each is sent at a tenth of its size too. The run fails if an answer is not the expected one.
It needs Linux. CPU time is that of Roost's process, with its background jobs. Added memory can be
less than a request takes, since the process reuses what earlier ones have freed.
"""

import argparse
from collections.abc import Iterator

from benchmarks.limits import gateway, lists, mistakes, moves, plans, policy, rules, sales
from benchmarks.limits.meter import Cost
from benchmarks.limits.stage import staged

PARTS = {
    "mistakes": mistakes.run,
    "sales": sales.run,
    "gateway": gateway.run,
    "moves": moves.run,
    "plans": plans.run,
    "rules": rules.run,
    "lists": lists.run,
    "policy": policy.run,
}
TENTH, WHOLE = 10, 1
MIB = 2**20


def table(costs: dict[str, dict[int, Cost]]) -> Iterator[str]:
    yield (
        "| Request | Status | Reply MiB | Seconds | CPU s | At a tenth | Longest pause s "
        "| Peak MiB | Added MiB | At a tenth |"
    )
    yield "|---|" + "--:|" * 9
    for name, by_size in costs.items():
        if (whole := by_size.get(WHOLE)) and (tenth := by_size.get(TENTH)):
            times = whole.seconds, whole.cpu_seconds, tenth.cpu_seconds, whole.pause_seconds
            memory = whole.peak_bytes, whole.added_bytes, tenth.added_bytes
            cells = [name, str(whole.status), f"{whole.reply_bytes / MIB:.1f}"]
            cells += [f"{each:.2f}" for each in times] + [f"{each / MIB:.0f}" for each in memory]
            yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of: {', '.join(PARTS)}.")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)}.")
    with staged() as stage:
        try:
            for name in chosen:
                for stage.divisor in (TENTH, WHOLE):
                    PARTS[name](stage)
        finally:
            print(*table(stage.costs), sep="\n")


if __name__ == "__main__":
    main()
