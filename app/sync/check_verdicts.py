"""Judging nodes by one round of checks after another. Nothing here does I/O.

A node that has answered before is down after three failed checks in a row, and up again after two
good ones. One that has never answered is not judged, since a firewall may let only the panel in.

When no node answers at all, and several did until now, Roost's own network is the likelier fault.
Those nodes are then `SUSPECT`, and go on selling. As soon as any node answers again, the rest start
a new count: the network may have come back in the middle of that round.
"""

from collections.abc import Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

from app.inventory.check_results import Check, Verdict

FAILURES_TO_GO_DOWN = 3
PASSES_TO_COME_BACK = 2
SEVERAL = 2

Key = TypeVar("Key", bound=Hashable)


class _Run(NamedTuple):
    """A node's latest checks that went the same way."""

    passes: int = 0
    failures: int = 0
    has_failed: bool = False  # since it last came back


class Judge(Generic[Key]):
    def __init__(self) -> None:
        self._runs: dict[Key, _Run] = {}

    def round(
        self, before: Mapping[Key, str | None], problems: Mapping[Key, str | None]
    ) -> tuple[dict[Key, Check], set[Key]]:
        """Return each node's verdict, and the nodes that have just come back from failing."""
        selling = sum(before[key] in (Verdict.UP, Verdict.SUSPECT) for key in problems)
        all_fail = selling >= SEVERAL and all(problems.values())
        runs, checks, recovered = {}, {}, set()
        for key, problem in problems.items():
            run, verdict = self._runs.get(key, _Run()), before[key]
            if problem is None:
                run = _Run(run.passes + 1, 0, run.has_failed or verdict == Verdict.DOWN)
                if run.has_failed and run.passes >= PASSES_TO_COME_BACK:
                    run = run._replace(has_failed=False)
                    recovered.add(key)
                stays_down = verdict == Verdict.DOWN and run.has_failed
                checks[key] = Check(Verdict.DOWN if stays_down else Verdict.UP)
            elif verdict == Verdict.SUSPECT and not all_fail:
                run, checks[key] = _Run(), Check(Verdict.UP)
            else:
                run = _Run(0, run.failures + 1, run.has_failed or not all_fail)
                checks[key] = _after_failing(verdict, run.failures, problem, all_fail)
            runs[key] = run
        self._runs = runs
        return checks, recovered


def _after_failing(verdict: str | None, failures: int, problem: str, all_fail: bool) -> Check:
    if verdict != Verdict.UP:
        return Check(Verdict(verdict or Verdict.SILENT), problem)
    if failures < FAILURES_TO_GO_DOWN:
        return Check(Verdict.UP)
    return Check(Verdict.SUSPECT if all_fail else Verdict.DOWN, problem)
