"""The route class of the JSON API: FastAPI's own handler, behind a key check and strict JSON."""

import json
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from app.api.access import KeyCheck
from app.web.bodies import json_body

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class JsonRoute(APIRoute):
    """Checks the key, parses the body into `request.state.document`, and lets FastAPI go on.

    FastAPI by itself reads the body before it runs any dependency. A caller without a key could
    then make Roost buffer and parse a mebibyte, and would hear about the body instead of the key.
    """

    def get_route_handler(self) -> Handler:
        self.operation_id = self.operation_id or self.name
        handle, checks = self.inner_handler(), list(_key_checks(self.dependant))

        async def handle_json(request: Request) -> Response:
            for check in checks:
                await check(request)
            if request.method not in ("GET", "HEAD"):
                request.state.document = await json_body(request)
            return await handle(request)

        return handle_json

    def inner_handler(self) -> Handler:
        """Return the handler that validates the arguments and calls the route's function."""
        handle = super().get_route_handler()
        return lambda request: handle(_ParsedRequest(request))


class _ParsedRequest(Request):
    """Presents the parsed document to FastAPI as a JSON body, whatever was really sent.

    FastAPI parses a body only if it is labelled as JSON and is not empty. PHP's curl labels every
    body as a form, and callers send none where all the fields are optional.
    """

    def __init__(self, request: Request) -> None:
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)

    async def body(self) -> bytes:
        return json.dumps(self.state.document).encode()

    async def json(self) -> Any:
        return self.state.document


def _key_checks(function: Dependant) -> Iterator[KeyCheck]:
    if isinstance(function.call, KeyCheck):
        yield function.call
    for dependency in function.dependencies:
        yield from _key_checks(dependency)
