"""Reading a request's JSON: bounded, and forgiving of what PHP's clients do."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect

from app.api.access import bearer, identify
from app.errors import MalformedRequest, Refusal, RequestTooLarge
from app.strict_json import parse_json

LARGEST_BODY = 2**20


class JsonRoute(APIRoute):
    """Takes the body as JSON whatever its Content-Type, which PHP's curl gets wrong by default."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_then_handle(request: Request) -> Response:
            if request.method not in ("GET", "HEAD"):
                body = await bounded_body(request, LARGEST_BODY)
                try:
                    request = _Parsed(request, parse(body))
                except Refusal:
                    await identify(request, await bearer(request))  # A stranger hears only 401.
                    raise
            return await handle(request)

        return read_then_handle


class _Parsed(Request):
    def __init__(self, request: Request, document: object) -> None:
        super().__init__(request.scope, request.receive)
        MutableHeaders(scope=self.scope)["content-type"] = "application/json"
        self._document = document

    async def body(self) -> bytes:
        return b"parsed"  # FastAPI only checks that there is one before it asks for the JSON.

    async def json(self) -> object:
        return self._document


async def bounded_body(request: Request, limit: int) -> bytes:
    too_large = RequestTooLarge(
        f"The body is over the limit of {limit // 2**20} MiB ({limit} bytes)."
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise MalformedRequest("The body broke off.") from None
    return bytes(body)


def parse(body: bytes) -> object:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MalformedRequest(f"The body is not UTF-8, at byte {error.start}.") from None
    return parse_json(text)
