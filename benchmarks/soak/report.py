"""What a soak was to do, what it did, and whether that is a pass."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from app.demo.panel.model import Flavour
from benchmarks.soak.ledger.findings import Findings, Promise
from benchmarks.soak.without import Protection

EXAMPLES = 3
MUST_HAPPEN = (
    "servers made through the gateway",
    "servers resized through the gateway",
    "slow writes",
    "cancels in flight",
    "transfers",
)
LONG_RUN = 10_000  # operations. A shorter run may miss the following by chance.
MUST_HAPPEN_IN_A_LONG_RUN = (
    "shortfalls served from the line",
    "holds of a plan",
    "holds under a together rule",
    "holds under a separate rule",
    "holds under a node rule",
    "planned moves made",
    "move plans done",
    "move plans cancelled",
)


@dataclass(frozen=True)
class Plan:
    operations: int = 150_000
    faults: int = 10  # times that each must fire
    seed: int = 1
    without: Protection | None = None
    panel: Flavour = "pterodactyl"

    @property
    def is_long(self) -> bool:
        return self.operations >= LONG_RUN

    @property
    def max_staleness(self) -> int:
        """A short run is quicker to be stale. In an unpaced one, a poll itself can take seconds."""
        return 6 if self.is_long else 3


@dataclass(frozen=True)
class Report:
    plan: Plan
    seconds: float
    tally: Counter[str]
    fired: Counter[str]
    findings: Findings

    @property
    def failures(self) -> list[str]:
        broken = [
            f"{promise}: {complaint}"
            for promise, complaints in self.findings.breaches.items()
            for complaint in complaints[:EXAMPLES]
        ]
        return broken or list(self._shortcomings())

    def _shortcomings(self) -> Iterator[str]:
        """A run that was too easy proves nothing."""
        plan, tally = self.plan, self.tally
        if tally["operations"] < plan.operations:
            yield f"Only {tally['operations']} operations were done."
        if tally["writes on a nearly full fleet"] * 2 < tally["operations"]:
            yield "Under half of the operations were writes on a nearly full fleet."
        for name, times in self.fired.items():
            if times < plan.faults:
                yield f"{name}: fired only {times} times."
        if not plan.faults:
            return
        for work in MUST_HAPPEN + (MUST_HAPPEN_IN_A_LONG_RUN if plan.is_long else ()):
            if not tally[work]:
                yield f"There were no {work}."
        for promise in Promise:
            if not self.findings.checks[promise] and (plan.is_long or promise is not Promise.MOVES):
                yield f"{promise}: never put to the test."

    def __str__(self) -> str:
        checks, breaches = self.findings.checks, self.findings.breaches
        without = f", --without {self.plan.without}" if self.plan.without else ""
        title = f"{self.plan.panel.capitalize()}, seed {self.plan.seed}{without}"
        verdicts = [f"FAILED. {failure}" for failure in self.failures] or ["Passed."]
        return "\n\n".join(
            [
                f"{title}, {self.seconds:.0f} seconds.",
                _table(("Work", "Count"), sorted(self.tally.items(), key=lambda row: -row[1])),
                _table(("Fault", "Fired"), self.fired.items()),
                _table(
                    ("Promise", "Checks", "Broken"),
                    ((each, checks[each], len(breaches.get(each, ()))) for each in Promise),
                ),
                "\n".join(verdicts),
            ]
        )


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, *tuple[int, ...]]]) -> str:
    """In Markdown, as docs/guarantees.md has it."""
    cells = ([name[0].upper() + name[1:], *(f"{n:,}" for n in counts)] for name, *counts in rows)
    lines = [f"| {' | '.join(line)} |" for line in (heads, *cells)]
    return "\n".join([lines[0], "|---" + "|--:" * (len(heads) - 1) + "|", *lines[1:]])
