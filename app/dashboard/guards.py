"""Protection against cross-site request forgery, framing and injected scripts."""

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
    """Refuse a request that another site made the browser send.

    `Sec-Fetch-Site` is preferred to comparing `Origin` with `Host`, which a proxy may rewrite.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        same = site in ("same-origin", "none")
    else:
        same = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not same:
        raise Forbidden("The form was sent from another site, so nothing was done.")


def is_https(request: Request) -> bool:
    """Tell whether the browser uses HTTPS. `Origin` shows it even behind an untrusted proxy."""
    origin = request.headers.get("origin", "")
    return request.scope["scheme"] == "https" or origin.startswith("https://")
