"""The gateway's routes. Every answer, an error of Roost's too, is in the panel's protocol."""

from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import quote_from_bytes

from fastapi import APIRouter, Request, Response

from app.errors import Refusal
from app.gateway.messages import Call, Rejection, Reply
from app.panel.transport import LOOP_CODE, LOOP_HEADER, LOOP_MESSAGE
from app.values import MAX_ID
from app.web.bodies import bounded_body

ROOT = "/api/application"
LONGEST_QUERY = 32_768
_URL_SAFE = "!$%&'()*+,/:;=?@[]"


class Mode(Protocol):
    largest_body: int

    async def create(self, call: Call) -> Reply: ...
    async def build(self, call: Call, server_id: int) -> Reply: ...
    async def deployable(self, call: Call) -> Reply: ...


def gateway_router(mode: Mode | None) -> APIRouter:
    """Without a mode the gateway is off, and every route is 404."""
    router = APIRouter(include_in_schema=False)

    async def answer(request: Request, path: str) -> Reply:
        if LOOP_HEADER in request.headers:
            raise Rejection(508, LOOP_CODE, LOOP_MESSAGE)
        if mode is None:
            raise Rejection(
                404, "NotFoundHttpException", "Roost's gateway is off: set ROOST_GATEWAY."
            )
        path, handle = _route(mode, request.method, path)
        try:
            body = await bounded_body(request, mode.largest_body)
        except Refusal as refusal:
            raise Rejection(refusal.status, "HttpException", refusal.detail) from None
        query = quote_from_bytes(request.scope["query_string"], _URL_SAFE).encode()
        if len(query) > LONGEST_QUERY:
            raise Rejection(414, "HttpException", f"The query is over {LONGEST_QUERY} bytes.")
        return await handle(Call(request.method, path, query, request.headers.raw, body))

    @router.api_route(ROOT + "/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def gateway(request: Request, path: str) -> Response:
        try:
            return (await answer(request, path)).to_response()
        except Rejection as rejection:
            return rejection.to_reply().to_response()

    return router


def refusal_as_the_panels(refusal: Refusal) -> Response:
    return Rejection(refusal.status, "HttpException", refusal.detail).to_reply().to_response()


def _route(mode: Mode, method: str, path: str) -> tuple[str, Callable[[Call], Awaitable[Reply]]]:
    """The path that is sent on is rebuilt here, so that no caller can steer it."""
    match method, path.rstrip("/").split("/"):
        case "POST", ["servers"]:
            return "/servers", mode.create
        case "GET", ["nodes", "deployable"]:
            return "/nodes/deployable", mode.deployable
        case "PATCH", ["servers", text, "build"] if _is_id(text):
            return f"/servers/{int(text)}/build", lambda call: mode.build(call, int(text))
    detail = "Roost's gateway does not serve this route: send it to the panel."
    raise Rejection(404, "NotFoundHttpException", detail)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < len(str(MAX_ID))
