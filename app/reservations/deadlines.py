"""Holds in order of their deadlines, as a heap that copies of a view can share.

It is an immutable leftist heap: adding an entry or taking the earliest makes a new heap out of
most of the old one, in logarithmic time.
"""

from datetime import datetime
from typing import NamedTuple


class Deadlines(NamedTuple):
    at: datetime  # the earliest
    reservation_id: str
    size: int = 1
    heavier: "Deadlines | None" = None
    lighter: "Deadlines | None" = None


def merged(one: Deadlines | None, other: Deadlines | None) -> Deadlines | None:
    if one is None or other is None:
        return one or other
    if other.at < one.at:
        one, other = other, one
    heavier, lighter = one.heavier, merged(one.lighter, other)
    if heavier is None or (lighter and lighter.size > heavier.size):
        heavier, lighter = lighter, heavier
    return Deadlines(one.at, one.reservation_id, one.size + other.size, heavier, lighter)


def split_at(deadlines: Deadlines | None, now: datetime) -> tuple[list[str], Deadlines | None]:
    """The ids whose deadlines have come, earliest first, and the rest of the heap."""
    due = []
    while deadlines and deadlines.at <= now:
        due.append(deadlines.reservation_id)
        deadlines = merged(deadlines.heavier, deadlines.lighter)
    return due, deadlines
