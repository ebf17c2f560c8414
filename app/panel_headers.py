"""Reading ROOST_PANEL_HEADERS. Its values are secret, so no message repeats one."""

import json
import re

EXAMPLE = '{"CF-Access-Client-Id": "…", "CF-Access-Client-Secret": "…"}'

_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# The panel's key, and what says how a call and its reply are to be read.
_ROOSTS_OWN = {
    *("authorization", "accept", "accept-encoding", "connection"),
    *("content-length", "content-type", "transfer-encoding", "x-forwarded-for"),
}


def read_headers(given: object) -> dict[str, str]:
    """Turn a JSON object into headers with lower-case names, or raise `ValueError`."""
    try:
        headers = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        headers = None
    if not isinstance(headers, dict):
        raise ValueError(f"must be a JSON object like {EXAMPLE}, in single quotes in a .env file")
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise ValueError("has a name that is no header's: leave out spaces and the colon")
        if name.lower() in _ROOSTS_OWN:
            raise ValueError(f"may not set {name}, which Roost sets itself")
        if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
            raise ValueError(f"must give {name} one line of ASCII text, in double quotes")
    return {name.lower(): value.strip() for name, value in headers.items()}
