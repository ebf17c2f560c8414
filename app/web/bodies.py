"""Reading request bodies, within a size limit."""

from fastapi import Request
from starlette.requests import ClientDisconnect

from app.errors import InvalidRequest, MalformedRequest, RequestTooLarge
from app.strict_json import LARGEST_DOCUMENT, parse_json

LARGEST_BODY = LARGEST_DOCUMENT


async def json_body(request: Request) -> object:
    """Return the body as strict JSON, whatever its Content-Type. No body is `{}`, but in a PUT."""
    body = await bounded_body(request, LARGEST_BODY)
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MalformedRequest(f"The body is not UTF-8, at byte {error.start}.") from None
    document = parse_json(text)
    # A PUT replaces what is stored, so a script whose variable was unset would wipe that.
    if request.method == "PUT" and (document is None or not text.strip()):
        raise InvalidRequest({"body": "is empty. To replace what is stored with nothing, send {}"})
    return document


async def bounded_body(request: Request, limit: int) -> bytes:
    """Return the body, or raise `RequestTooLarge` as soon as it is known to exceed `limit` bytes.

    Starlette's `max_body_size` is not used, because it replaces the reply with its own plain text.
    Callers are promised a problem document, or from the gateway an error in the panel's format.
    """
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _too_large(limit)
    except ClientDisconnect:
        raise MalformedRequest("The body broke off.") from None
    return bytes(body)


def _too_large(limit: int) -> RequestTooLarge:
    return RequestTooLarge(f"The body is over the limit of {limit // 2**20} MiB ({limit} bytes).")
