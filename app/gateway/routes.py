"""The gateway's routes. Every answer, an error of Roost's too, is in the panel's protocol."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Protocol
from urllib.parse import quote_from_bytes

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from app.errors import Refusal
from app.gateway.form import Form
from app.gateway.key_check import KeyCheck
from app.gateway.messages import METHOD_OVERRIDE, Call, Rejection, Reply
from app.gateway.upstream import Upstream
from app.panel.transport import LOOP_CODE, LOOP_HEADER, LOOP_MESSAGE
from app.web.bodies import bounded_body

ROOTS = ("/api/application", "/index.php/api/application")  # The panel answers under both.
LONGEST_QUERY = 32_768

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_URL_SAFE = "!$%&'()*+,/:;=?@[]"
_SERVER_ID = re.compile("[0-9]{1,15}")


class Mode(Protocol):
    largest_body: int
    needs_proof: bool  # If not, a call goes on unjudged while the panel cannot check its key.

    async def create(self, call: Call) -> Reply: ...
    async def build(self, call: Call, server_id: int) -> Reply: ...
    async def deployable(self, call: Call) -> Reply: ...


class Gateway:
    """Takes a call as far as its mode: the route, then the key, and only then the body."""

    def __init__(self, mode: Mode, upstream: Upstream) -> None:
        self._mode, self._upstream, self._keys = mode, upstream, KeyCheck(upstream)

    async def answer(self, request: Request) -> Reply:
        call, server_id = _head(request)
        # With no body to wait for, a GET is its own proof.
        is_plain_read = request.method == "GET" and not _has_body(request)
        failure = None if is_plain_read else await self._keys.failure(call)
        if failure and (failure.is_refusal or self._mode.needs_proof):
            return failure
        try:
            call = replace(call, body=await bounded_body(request, self._mode.largest_body))
        except Refusal as refusal:
            raise Rejection(refusal.status, "HttpException", refusal.detail) from None

        if request.method == "POST" and (meant := _method_meant(call)) != call.method:
            # Not a call that takes room. The header keeps the panel from reading it otherwise.
            call = replace(call, method=meant).with_header(METHOD_OVERRIDE, meant.encode())
            return await self._upstream.send(call)
        if failure:
            return await self._upstream.send(call)
        if server_id is not None:
            return await self._mode.build(call, server_id)
        return await (self._mode.create if call.method == "POST" else self._mode.deployable)(call)


def gateway_routes(gateway: Gateway | None) -> list[Route]:
    """Without a gateway, every route is 404."""

    async def endpoint(request: Request) -> Response:
        try:
            if LOOP_HEADER in request.headers:
                raise Rejection(508, LOOP_CODE, LOOP_MESSAGE)
            if gateway is None:
                raise _not_found("Roost's gateway is off: set ROOST_GATEWAY.")
            reply = await gateway.answer(request)
        except Rejection as rejection:
            reply = rejection.to_reply()
        return (_past_cloudflare(reply) if "cf-ray" in request.headers else reply).to_response()

    return [Route(root + "/{path:path}", endpoint, methods=_METHODS) for root in ROOTS]


def refusal_as_the_panels(refusal: Refusal) -> Response:
    return Rejection(refusal.status, "HttpException", refusal.detail).to_reply().to_response()


def _head(request: Request) -> tuple[Call, int | None]:
    """The call with its route's method and no body yet, and the server that it names, if any.

    The path that is sent on is rebuilt here, so that no caller can steer it.
    """
    server_id = None
    match request.method, request.path_params["path"].rstrip("/").split("/"):
        case "POST", ["servers"]:
            method, path = "POST", "/servers"
        case "GET" | "POST", ["nodes", "deployable"]:
            method, path = "GET", "/nodes/deployable"
        case "PATCH" | "POST", ["servers", text, "build"] if _SERVER_ID.fullmatch(text):
            server_id = int(text)
            method, path = "PATCH", f"/servers/{server_id}/build"
        case _:
            raise _not_found("Roost's gateway does not serve this route: send it to the panel.")
    query = quote_from_bytes(request.scope["query_string"], _URL_SAFE).encode()
    if len(query) > LONGEST_QUERY:
        raise Rejection(414, "HttpException", f"The query is over {LONGEST_QUERY} bytes.")
    caller = request.client.host if request.client else ""
    return Call(method, path, query, request.headers.raw, caller=caller), server_id


def _has_body(request: Request) -> bool:
    headers = request.headers
    return headers.get("content-length", "0") != "0" or "transfer-encoding" in headers


def _method_meant(call: Call) -> str:
    """The method that a POST stands for. For an unknown one, PUT: the panel has no such route."""
    meant = call.header(METHOD_OVERRIDE).decode("latin-1")
    if not meant and (b"_method" in call.query or b"_method" in call.body):
        with suppress(Rejection):
            meant = Form(replace(call, method="POST")).get("_method")
    meant = meant.upper() if meant and isinstance(meant, str) else "POST"
    return meant if meant in _METHODS else "PUT"


def _past_cloudflare(reply: Reply) -> Reply:
    """Cloudflare puts a page of its own in place of a 502 or a 504, and passes a 500 on."""
    if reply.status not in (502, 504) or reply.error_code != "HttpException":
        return reply
    detail = str(reply.document["errors"][0].get("detail"))
    return Rejection(500, "HttpException", detail).to_reply()


def _not_found(detail: str) -> Rejection:
    return Rejection(404, "NotFoundHttpException", detail)
