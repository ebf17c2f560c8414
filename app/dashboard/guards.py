"""What keeps other sites from acting through a signed-in browser, or inside its pages."""

import hashlib
import hmac

from fastapi import Request

from app.errors import Forbidden

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # Under no-referrer, a form's Origin would be null.
    "Cache-Control": "no-store",
}


def form_token(session: str) -> str:
    return hmac.new(session.encode(), b"form", hashlib.sha256).hexdigest()


def require_form_token(session: str, given: str) -> None:
    if not hmac.compare_digest(form_token(session).encode(), given.encode(errors="replace")):
        raise Forbidden("The form is from another session. Reload the page and try again.")


def require_same_origin(request: Request) -> None:
    """The browser's own verdict comes first, because a proxy may have rewritten `Host`."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        same = site in ("same-origin", "none")
    else:
        same = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not same:
        raise Forbidden("The form was sent from another site, so nothing was done.")


def is_https(request: Request) -> bool:
    """Origin tells even behind a proxy that is not trusted to."""
    origin = request.headers.get("origin", "")
    return request.scope["scheme"] == "https" or origin.startswith("https://")
