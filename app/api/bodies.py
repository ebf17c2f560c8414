"""Reading a request's JSON: bounded, and forgiving of what PHP's clients do."""

import json
import math
import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect

from app.errors import InvalidRequest, MalformedRequest, RequestTooLarge

LARGEST_BODY = 2**20
DEEPEST_NESTING = 32
LONGEST_NUMBER = 100  # digits

_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*+)"?|([\[{])|([\]}])', re.DOTALL)


class JsonRoute(APIRoute):
    """Takes the body as JSON whatever its Content-Type, which PHP's curl gets wrong by default."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_then_handle(request: Request) -> Response:
            if request.method not in ("GET", "HEAD"):
                request = _Parsed(request, parse(await _bounded_body(request)))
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


async def _bounded_body(request: Request) -> bytes:
    too_large = RequestTooLarge(f"The body is over the limit of 1 MiB ({LARGEST_BODY} bytes).")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise too_large
    except ClientDisconnect:
        raise MalformedRequest("The body broke off.") from None
    return bytes(body)


def parse(body: bytes) -> object:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MalformedRequest(f"The body is not UTF-8, at byte {error.start}.") from None
    if not text.strip():
        return {}
    _refuse_deep_nesting(text)
    try:
        return json.loads(
            text, parse_int=_integer, parse_constant=_refuse_constant, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        raise MalformedRequest(f"The body is not JSON: {error}.") from None


def _refuse_deep_nesting(text: str) -> None:
    """Checked before parsing, which would overflow the stack and could not say where."""
    if text.count("[") + text.count("{") <= DEEPEST_NESTING:
        return
    depth, field = 0, "body"
    for string, opening, closing in (token.groups() for token in _TOKEN.finditer(text)):
        depth += bool(opening) - bool(closing)
        if depth == 1 and string:
            field = string[:100]
        if depth > DEEPEST_NESTING:
            raise InvalidRequest({field: f"is nested more than {DEEPEST_NESTING} levels deep"})


def _integer(digits: str) -> float:
    """Python will not convert thousands of digits. As infinity, its field refuses it by name."""
    return int(digits) if len(digits) <= LONGEST_NUMBER else math.inf


def _refuse_constant(name: str) -> None:
    raise MalformedRequest(f"The body is not JSON: it has {name} for a number.")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = set()
        for name, _ in pairs:
            if name in seen:
                raise InvalidRequest({name[:100]: "is given twice"})
            seen.add(name)
    return members
