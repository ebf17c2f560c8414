"""How a request reaches a route's function, and how its result becomes a reply.

FastAPI reads the signatures, and describes them in the OpenAPI document. Its own handler would
inspect them again for every request, which costs more than an availability answer does.
"""

from collections.abc import Callable, Coroutine, Iterator
from inspect import iscoroutinefunction
from typing import Any

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import TypeAdapter

from app.api.bodies import json_body

Source = Callable[[Request], Any]


class JsonRoute(APIRoute):
    """Takes a body as JSON whatever its Content-Type, which PHP's curl gets wrong by default."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        self.operation_id = self.name
        function = _Function(
            self.dependant, reads_body=not {"GET", "HEAD"} & (self.methods or set())
        )
        result_type = TypeAdapter(self.response_model)

        async def handle(request: Request) -> Response:
            response = Response(status_code=self.status_code or 200, media_type="application/json")
            result = await function.call(request, response)
            if isinstance(result, Response):
                return result
            if result is not None:
                response.body = result_type.dump_json(result)
                response.headers["content-length"] = str(len(response.body))
            return response

        return handle


class _Function:
    """A route's function or one of its dependencies, with where each argument comes from."""

    def __init__(self, declared: Dependant, *, reads_body: bool = False) -> None:
        call: Any = declared.call
        if not iscoroutinefunction(call) and not iscoroutinefunction(type(call).__call__):
            raise TypeError(f"{call} must be async")
        self._call, self._declared, self._reads_body = call, declared, reads_body
        self._dependencies = [(each.name or "", _Function(each)) for each in declared.dependencies]
        self._fields = list(_fields_of(declared))

    async def call(self, request: Request, response: Response) -> Any:
        declared, arguments = self._declared, {}
        # First, so that a stranger hears only 401, whatever the body.
        for name, dependency in self._dependencies:
            arguments[name] = await dependency.call(request, response)
        if self._reads_body:
            request.state.document = await json_body(request)
        if declared.request_param_name:
            arguments[declared.request_param_name] = request
        if declared.response_param_name:
            arguments[declared.response_param_name] = response
        failures = []
        for field, path, source in self._fields:
            if (given := source(request)) is None and not field.field_info.is_required():
                arguments[field.name] = field.default
            else:
                arguments[field.name], failed = field.validate(given, loc=path)
                failures += failed
        if failures:
            raise RequestValidationError(failures)
        return await self._call(**arguments)


def _fields_of(declared: Dependant) -> Iterator[tuple[Any, tuple[str, ...], Source]]:
    """A function takes its whole query as one model, and its whole body as one."""

    def named(part: str, name: str) -> Source:
        return lambda request: getattr(request, part).get(name)

    for field in declared.path_params:
        yield field, ("path", field.alias), named("path_params", field.alias)
    for field in declared.query_params:
        yield field, ("query",), _query
    for field in declared.header_params:
        yield field, ("header", field.alias), named("headers", field.alias)
    for field in declared.body_params:
        yield field, ("body",), lambda request: request.state.document


def _query(request: Request) -> dict[str, str]:
    return dict(request.query_params.items()) if request.scope["query_string"] else {}
