"""Times as Roost groups and writes them. Every one is in UTC."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def rfc3339(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def seconds_to_wait(retry_after: str) -> float | None:
    """Read a `Retry-After` header, which is a number or a date. None if it is neither."""
    with suppress(ValueError, OverflowError):
        return max(0, float(int(retry_after)))
    with suppress(ValueError, TypeError, OverflowError):
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return None
