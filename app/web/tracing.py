"""Giving each request an id, a line in the log and a count in the metrics."""

import os
import re
import secrets
import time

import structlog
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import InternalError, Refusal
from app.monitoring.metrics import Metrics
from app.web.problems import render

_USABLE_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)
_NOT_LOGGED = {"/healthz", "/readyz", "/metrics"}


class Tracing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._log = structlog.get_logger().bind(pid=os.getpid())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        offered = Headers(scope=scope).get("x-request-id", "")
        request_id = offered if _USABLE_ID.fullmatch(offered) else secrets.token_hex(8)
        # Each request has a context of its own, so a failure's traceback gets the id too.
        structlog.contextvars.bind_contextvars(request_id=request_id)
        status, began = 0, time.perf_counter()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status and isinstance(error.__cause__, Refusal):
                # It is too late to send it. Uvicorn breaks off a reply that is left unfinished.
                status = error.__cause__.status
                return
            if not status:  # The app's own handler lies outside this one, and would send no id.
                fault = InternalError("This is a fault in Roost. Its log has the details.")
                await render(fault)(scope, receive, send_with_id)
            status = InternalError.status
            raise
        finally:
            status, seconds = status or 500, time.perf_counter() - began
            # Record the route's pattern, since a path or a query may hold a buyer's text.
            route = getattr(scope.get("route"), "path_format", "other")
            self._metrics.count_request(scope["method"], route, status, seconds)
            if route not in _NOT_LOGGED:
                call = {"method": scope["method"], "route": route, "status": status}
                self._log.info("request", **call, ms=round(seconds * 1000, 1))
