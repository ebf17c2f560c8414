"""Amounts of the three resources, in the panel's units."""

from collections.abc import Iterable
from typing import Any, NamedTuple

RESOURCES = ("memory", "cpu", "disk")
UNITS = {"memory": "MiB", "cpu": "percent of a thread", "disk": "MiB"}


class Size(NamedTuple):
    """Memory and disk in MiB; cpu in percent of one thread."""

    memory: int = 0
    cpu: int = 0
    disk: int = 0

    def plus(self, other: "Size") -> "Size":
        return Size(self.memory + other.memory, self.cpu + other.cpu, self.disk + other.disk)

    def beyond(self, other: "Size") -> "Size":
        """How far each amount exceeds the other's; 0 where it does not."""
        memory, cpu, disk = self.memory - other.memory, self.cpu - other.cpu, self.disk - other.disk
        return Size(max(0, memory), max(0, cpu), max(0, disk))

    def within(self, other: "Size") -> bool:
        return not any(self.beyond(other))


class Limits(NamedTuple):
    """Like a size, but `None` means unchecked."""

    memory: int | None = None
    cpu: int | None = None
    disk: int | None = None

    def as_maxima(self) -> dict[str, Any]:
        """Under the names that replies give to the largest amounts that fit."""
        return {f"max_{resource}": amount for resource, amount in self._asdict().items()}


NOTHING = Size()


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


def total_limits(limits: Iterable[Limits]) -> Limits:
    """A sum with an unchecked part is unchecked."""
    columns = zip(Limits(0, 0, 0), *limits, strict=True)
    return Limits(*(None if None in column else sum(column) for column in columns))


def largest_limits(limits: Iterable[Limits]) -> Limits:
    columns = zip(Limits(0, 0, 0), *limits, strict=True)
    return Limits(*(None if None in column else max(column) for column in columns))
