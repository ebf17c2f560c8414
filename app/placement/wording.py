"""Amounts and counts as people read them, for pages, alerts and explanations."""

from collections.abc import Iterable

from app.placement.sizes import RESOURCES

_EXACT_UNITS = {"memory": " MiB", "cpu": "% of a thread", "disk": " MiB"}


def figure(number: float, places: int = 1) -> str:
    text = f"{number:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "memory, disk and ports"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def amount(value: float | None, measure: str = "memory") -> str:
    """Format an amount of a resource, or a number of `ports` or of places under `max_servers`."""
    if value is None:
        return "no limit"
    if measure not in RESOURCES:
        return count(round(value), "port" if measure == "ports" else "server")
    if measure == "cpu":
        threads = figure(value / 100, 2 if value < 1000 else 0)
        return f"{threads} thread{'' if threads == '1' else 's'}"
    if 0 < value < 1024:
        return f"{figure(value, 0)} MiB"
    scaled, unit = (value / 2**20, "TiB") if value >= 2**20 else (value / 2**10, "GiB")
    return f"{figure(scaled, 2 if scaled < 10 else 1 if scaled < 100 else 0)} {unit}"


def amount_of(value: float, measure: str) -> str:
    """Format an amount with its name where the unit does not give that, as in "4 GiB of disk"."""
    return amount(value, measure) + (f" of {measure}" if measure in ("memory", "disk") else "")


def told_apart(one: int, other: int, resource: str) -> tuple[str, str]:
    """Format two amounts that are compared. If rounding would make them alike, both are exact."""
    rounded = amount(one, resource), amount(other, resource)
    if rounded[0] != rounded[1] or one == other:
        return rounded
    return f"{one:,}{_EXACT_UNITS[resource]}", f"{other:,}{_EXACT_UNITS[resource]}"
