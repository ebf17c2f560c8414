"""A cheaper request handler, for the two routes whose rate matters: availability and new holds.

FastAPI's handler works out for every request where each argument comes from, and validates the
reply again. `FastRoute` does the first once, and skips the second. `docs/speed.md` has the gain.

It implements only what those routes use: async dependencies, path and header parameters with one
value each, one query model, one body model, the `Response`, and a model as the reply. Any other
declaration raises `TypeError` at import, so that none is silently ignored. Such a route belongs
on a `JsonRoute`.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from inspect import iscoroutinefunction
from operator import attrgetter
from typing import Any

from fastapi import APIRouter, Request, Response, params
from fastapi._compat import field_annotation_is_scalar, lenient_issubclass
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from app.api.json_route import Handler, JsonRoute

# Lists of what is implemented, so that a feature which FastAPI gains later is refused too.
_ROUTE_OPTIONS = {"response_model", "status_code", "responses", "tags", "methods", "operation_id"}
_FUNCTION_FEATURES = {
    *("call", "name", "path", "scope", "use_cache", "dependencies"),
    *("path_params", "query_params", "header_params", "body_params"),
    *("request_param_name", "response_param_name"),
}


class FastRoute(JsonRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        (defaults := APIRouter()).add_api_route(path, endpoint)
        for name in options.keys() - _ROUTE_OPTIONS:
            _require(getattr(self, name) == getattr(defaults.routes[0], name), f"the option {name}")
        _require(lenient_issubclass(self.response_model, BaseModel), "a reply that is no model")

    def inner_handler(self) -> Handler:
        function = _Function(self.dependant, seen=set())

        async def handle(request: Request) -> Response:
            response = Response(status_code=self.status_code or 200, media_type="application/json")
            reply = await function.call(request, response)
            if type(reply) is not self.response_model:
                raise TypeError(f"{self.name} must return exactly its reply model")
            response.body = reply.model_dump_json(by_alias=True).encode()
            response.headers["content-length"] = str(len(response.body))
            return response

        return handle


class _Function:
    """A route's function or one of its dependencies, with where each argument comes from."""

    def __init__(self, declared: Dependant, seen: set[object]) -> None:
        call: Any = declared.call
        is_async = iscoroutinefunction(call) or iscoroutinefunction(call.__call__)
        _require(is_async, "a function that is not async")
        _require(call not in seen, "a dependency that is used twice")
        _require(not (seen and declared.body_params), "a body in a dependency")
        for feature in {field.name for field in fields(declared)} - _FUNCTION_FEATURES:
            _require(not getattr(declared, feature), feature)
        seen.add(call)
        self._call, self._declared = call, declared
        self._dependencies = {
            each.name or "": _Function(each, seen) for each in declared.dependencies
        }
        self._parameters = list(_parameters(declared))

    async def call(self, request: Request, response: Response) -> Any:
        arguments, failures = {}, []
        for name, dependency in self._dependencies.items():
            arguments[name] = await dependency.call(request, response)
        if self._declared.request_param_name:
            arguments[self._declared.request_param_name] = request
        if self._declared.response_param_name:
            arguments[self._declared.response_param_name] = response
        for field, location, read in self._parameters:
            if (given := read(request)) is None and not field.field_info.is_required():
                arguments[field.name] = field.default
            else:
                arguments[field.name], failed = field.validate(given, loc=location)
                failures += failed
        if failures:
            raise RequestValidationError(failures)
        return await self._call(**arguments)


def _parameters(
    declared: Dependant,
) -> Iterator[tuple[Any, tuple[str, ...], Callable[[Request], Any]]]:
    """Yield each parameter, its location for error messages, and the function that reads it."""

    def named(part: str, name: str) -> Callable[[Request], Any]:
        return lambda request: getattr(request, part).get(name)

    for field in declared.path_params:
        yield field, ("path", field.alias), named("path_params", field.alias)
    for field in declared.header_params:
        _require(_is_scalar(field.field_info), "a header that is a list or a model")
        yield field, ("header", field.alias), named("headers", field.alias)
    for field in declared.query_params:
        model: Any = field.field_info.annotation
        is_model = len(declared.query_params) == 1 and lenient_issubclass(model, BaseModel)
        _require(is_model, "query parameters outside one model")
        _require(all(map(_is_scalar, model.model_fields.values())), "a repeated query parameter")
        yield field, ("query",), lambda request: dict(request.query_params)
    for field in declared.body_params:
        body = field.field_info
        is_plain = type(body) is params.Body and body.is_required() and not body.embed
        _require(is_plain and len(declared.body_params) == 1, "anything but one whole JSON body")
        yield field, ("body",), attrgetter("state.document")


def _is_scalar(field: Any) -> bool:
    return field_annotation_is_scalar(field.annotation)


def _require(is_implemented: bool, declaration: str) -> None:
    if not is_implemented:
        raise TypeError(f"FastRoute does not implement {declaration}: use JsonRoute.")
