"""Template filters that format numbers, times and codes for people."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from app.dashboard.placement_wording import as_merit, as_obstacle, as_preference
from app.placement.sizes import Size
from app.placement.wording import amount, amount_of, count, figure, listed

_TITLES = {
    "cpu": "CPU",
    "24h": "24 hours",
    "7d": "7 days",
    "30d": "30 days",
    "90d": "90 days",
    "max_servers": "Server limit",
    "no_sellable_node": "No node was open",
    "too_many_holds": "Cap on unpaid holds",
    "panel_unavailable": "Panel unreachable",
    "database_unavailable": "Database unreachable",
    "busy": "Roost overloaded",
}


def title(code: str) -> str:
    return _TITLES.get(code) or code.replace("_", " ").capitalize()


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


def size_in_words(size: Size) -> str:
    cpu = amount(size.cpu, "cpu") if size.cpu else "unlimited CPU"
    memory, disk = (
        amount_of(value, name) if value else f"unlimited {name}"
        for name, value in (("memory", size.memory), ("disk", size.disk))
    )
    return listed((memory, cpu, disk))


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
    **{each.__name__: each for each in (as_merit, as_obstacle, as_preference, figure, listed)},
    **{each.__name__: each for each in (amount, portion, asked, relative, stamp, days, plain)},
}
