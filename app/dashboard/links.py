"""Addresses within the dashboard."""

import re
from urllib.parse import parse_qsl, quote, urlencode

ROOT = "/dashboard"
_WITHIN_DASHBOARD = re.compile(rf"{ROOT}(/[\w%~/-][\w%~/.-]*)?(\?[!-~]*)?", re.ASCII)


def link(*steps: object, **query: object) -> str:
    path = "".join(f"/{quote(str(step), safe='')}" for step in steps)
    return amended(ROOT + path, **query)


def amended(address: str, /, **changes: object) -> str:
    """Return the address with these parameters changed; `None` removes one."""
    path, _, query = address.partition("?")
    kept = [(name, value) for name, value in parse_qsl(query) if name not in changes]
    query = urlencode([*kept, *(each for each in changes.items() if each[1] not in (None, ""))])
    return f"{path}?{query}" if query else path


def safe_address(address: str | None) -> str:
    """Return `address` if it is within the dashboard, and else the dashboard's first page."""
    if not address or ".." in address.partition("?")[0]:
        return ROOT
    return address if _WITHIN_DASHBOARD.fullmatch(address) else ROOT
