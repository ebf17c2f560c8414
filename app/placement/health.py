"""What has been reported of a node lately. Only being down excludes it; the rest demote it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from app.placement.policy import LoadWeights, MaxLoad

LOAD_LIFE = timedelta(seconds=120)


@dataclass(frozen=True, slots=True)
class Health:
    load: Mapping[str, float] = field(default_factory=dict)  # percent
    load_reported_at: datetime | None = None
    failures: tuple[datetime, ...] = ()  # that shops reported, and that age out
    # Those that the gateway saw. Waiting repairs nothing, so they count until the node has worked.
    witnessed_failures: int = 0
    is_down: bool = False  # by the checks of its Wings

    @property
    def failure_count(self) -> int:
        return len(self.failures) + self.witnessed_failures

    def failing(self, at: datetime, *, witnessed: bool) -> "Health":
        if witnessed:
            return replace(self, witnessed_failures=self.witnessed_failures + 1)
        return replace(self, failures=(*self.failures, at))

    def at(self, now: datetime, window: timedelta) -> "Health":
        """Without what has aged out."""
        failures = tuple(at for at in self.failures if at + window > now)
        if self.load_reported_at and self.load_reported_at + LOAD_LIFE > now:
            return replace(self, failures=failures)
        return replace(self, load={}, load_reported_at=None, failures=failures)

    def deadlines(self, window: timedelta) -> list[datetime]:
        """When something ages out."""
        reports = [self.load_reported_at + LOAD_LIFE] if self.load_reported_at else []
        return [*reports, *(at + window for at in self.failures)]

    def over(self, max_load: MaxLoad) -> dict[str, float]:
        """The figures that have reached their thresholds."""
        return {name: load for name, load in self.load.items() if load >= getattr(max_load, name)}

    def mean_load(self, weights: LoadWeights) -> float | None:
        weight: dict[str, float] = {name: getattr(weights, name) for name in self.load}
        whole = sum(weight.values())
        return sum(weight[name] * self.load[name] for name in weight) / whole if whole else None
