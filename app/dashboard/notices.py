"""Saying what an action did, on the page that it leads to.

The sentence travels in that page's address, so that any replica can show it and no other tab does.
It is signed with the session, so that a link from elsewhere cannot show a notice of its own.
"""

import hmac

PARAMETER = "done"
LONGEST = 600  # characters; an address has to stay short


def signed(session: str, text: str) -> str:
    text = text if len(text) <= LONGEST else text[: LONGEST - 1] + "…"
    return f"{_signature(session, text)}.{text}"


def verified(session: str, given: str) -> str | None:
    signature, _, text = given.partition(".")
    expected = _signature(session, text).encode()
    return text if hmac.compare_digest(signature.encode(errors="replace"), expected) else None


def _signature(session: str, text: str) -> str:
    message = f"notice:{text}".encode(errors="replace")
    return hmac.digest(session.encode(), message, "sha256")[:12].hex()
