"""Template filters that format numbers, times and codes for people."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

_TITLES = {
    "cpu": "CPU",
    "24h": "24 hours",
    "7d": "7 days",
    "30d": "30 days",
    "90d": "90 days",
    "max_servers": "Server limit",
}


def title(code: str) -> str:
    return _TITLES.get(code) or code.replace("_", " ").capitalize()


def figure(number: float, places: int = 1) -> str:
    text = f"{number:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: float | None, resource: str = "memory") -> str:
    if value is None:
        return "no limit"
    if resource == "cpu":
        threads = figure(value / 100, 2 if value < 1000 else 0)
        return f"{threads} thread{'' if threads == '1' else 's'}"
    if resource == "ports":
        return count(round(value), "port")
    if 0 < value < 1024:
        return f"{figure(value, 0)} MiB"
    scaled, unit = (value / 2**20, "TiB") if value >= 2**20 else (value / 2**10, "GiB")
    return f"{figure(scaled, 2 if scaled < 10 else 1 if scaled < 100 else 0)} {unit}"


def portion(part: float, whole: float | None, resource: str) -> str:
    """Format a part of a whole, as in "12 of 64 GiB". A unit that both share is said once."""
    some, every = amount(part, resource), amount(whole, resource)
    if whole is None:
        return some
    number, unit = some.split()
    return f"{number if every.split()[1].startswith(unit) or not part else some} of {every}"


def asked(value: float, resource: str = "memory") -> str:
    """Format one amount of a server's size, where 0 means unlimited."""
    return amount(value, resource) if value else "unlimited"


def relative(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if abs(seconds) >= 2 * length:
            span = count(round(abs(seconds) / length), unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "just now"


def stamp(moment: datetime, pattern: str = "%d %b %Y, %H:%M:%S UTC") -> str:
    return moment.astimezone(UTC).strftime(pattern)


def days(number: float) -> str:
    if number < 1:
        return "under a day" if number > 0 else "now"
    return "over a year" if number > 365 else count(round(number), "day")


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


FILTERS: dict[str, Callable[..., Any]] = {
    "titled": title,
    "counted": count,
    **{
        each.__name__: each
        for each in (figure, amount, portion, asked, relative, stamp, days, plain)
    },
}
