"""Opaque cursors over a growing number."""

import base64
import re

from app.errors import InvalidRequest


def cursor_for(listing: str, position: int) -> str:
    return base64.urlsafe_b64encode(f"{listing}:{position}".encode()).decode().rstrip("=")


def position_in(listing: str, cursor: str, *, field: str) -> int:
    try:
        text = base64.urlsafe_b64decode(cursor + "==").decode()
    except ValueError:
        text = ""
    match = re.fullmatch(rf"{listing}:([0-9]{{1,18}})", text)
    # The decoder skips stray characters, so only an exact round trip proves the cursor whole.
    if not match or cursor_for(listing, int(match[1])) != cursor:
        raise InvalidRequest({field: "is not a next_cursor from this list"})
    return int(match[1])
