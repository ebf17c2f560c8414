"""Addresses within the dashboard."""

import re
from urllib.parse import parse_qsl, quote, urlencode

ROOT = "/dashboard"
_OWN = re.compile(rf"{ROOT}(/[\w%~/-][\w%~/.-]*)?(\?[!-~]*)?", re.ASCII)


def link(*steps: object, **query: object) -> str:
    path = "".join(f"/{quote(str(step), safe='')}" for step in steps)
    return amended(ROOT + path, **query)


def amended(address: str, /, **changes: object) -> str:
    """The address with these parameters changed; `None` removes one."""
    path, _, query = address.partition("?")
    given = {**dict(parse_qsl(query)), **changes}
    query = urlencode({name: value for name, value in given.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def own(address: str | None) -> str:
    """Where to go back to: never another site, whatever the form says."""
    return (
        address
        if address and _OWN.fullmatch(address) and ".." not in address.partition("?")[0]
        else ROOT
    )
