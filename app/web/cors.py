"""Which sites' pages may call Roost."""

import re
from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send


def pattern_of_subdomains(origins: Sequence[str]) -> str | None:
    """A regular expression for those like `https://*.example.com`, which is any subdomain."""
    wild = [re.escape(origin) for origin in origins if "://*." in origin]
    return "|".join(wild).replace(r"\*\.", r"(?:[\w-]+\.)+") or None


class OpenToAnySite:
    """Middleware that lets a page of any site read one path.

    The caller still needs a key, and sends it in a header, so no site can borrow a visitor's.
    """

    def __init__(self, app: ASGIApp, path: str, expose_headers: Sequence[str]) -> None:
        self._app, self._path = app, path
        self._open = CORSMiddleware(
            app, allow_origins=["*"], allow_headers=["*"], expose_headers=expose_headers
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._open if scope.get("path") == self._path else self._app)(scope, receive, send)
