"""Rendering every error as an RFC 9457 problem, and describing those in the OpenAPI document."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from app import errors
from app.documents import reasons_by_field
from app.errors import Refusal
from app.values import scrubbed

MEDIA_TYPE = "application/problem+json"


class FieldError(BaseModel):
    field: str
    reason: str


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(description="Permanent: match on this, not on the wording.")
    detail: str
    errors: list[FieldError] | None = Field(None, description="With `invalid_request`.")
    cause: str | None = Field(None, description="With `database_unavailable`, from `/readyz`.")
    next_cursor: str | None = Field(None, description="With `cursor_lost`: where to go on from.")
    conflicts: list[str] | None = Field(None, description="Rule ids, with `rule_conflict`.")
    limited_by: list[str] | None = Field(None, description="With `no_capacity`.")
    max_memory: int | None = Field(None, description="With `no_capacity`; as in a quote.")
    max_cpu: int | None = Field(None, description="With `no_capacity`; as in a quote.")
    max_disk: int | None = Field(None, description="With `no_capacity`; as in a quote.")


def problems(*refusals: type[Refusal]) -> dict[int | str, dict[str, Any]]:
    """Declare a route's refusals for the OpenAPI document, with those that any route may give."""
    common: tuple[type[Refusal], ...] = (
        errors.MalformedRequest,
        errors.Unauthenticated,
        errors.Forbidden,
        errors.RequestTimeout,
        errors.RequestTooLarge,
        errors.InvalidRequest,
        errors.RateLimited,
        errors.HeadersTooLarge,
        errors.DatabaseUnavailable,
        errors.Busy,
    )
    lines = defaultdict(list)
    for refusal in sorted((*common, *refusals), key=lambda refusal: refusal.status):
        lines[refusal.status].append(f"`{refusal.code}`: {refusal.title}.")
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": "\n\n".join(codes), "content": content}
        for status, codes in lines.items()
    }


def render(refusal: Refusal, headers: Mapping[str, str] | None = None) -> Response:
    headers = dict(headers or {})
    if isinstance(refusal, errors.TryLater):
        headers["Retry-After"] = str(refusal.retry_after)
    if isinstance(refusal, errors.Unauthenticated):
        headers["WWW-Authenticate"] = "Bearer"
    document = {
        "type": f"urn:roost:problem:{refusal.code}",
        "title": refusal.title,
        "status": refusal.status,
        "code": refusal.code,
        "detail": refusal.detail,
        **refusal.members,
    }
    # A problem may quote the very text that was refused as unencodable.
    body = scrubbed(json.dumps(document, ensure_ascii=False))
    return Response(body, refusal.status, headers, MEDIA_TYPE)


def answer_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        return render(refusal)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return render(errors.InvalidRequest(reasons_by_field(error.errors(), skip=1)))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405:
            refusal = errors.MethodNotAllowed(f"{request.method} is not allowed here.")
            return render(refusal, error.headers)
        if error.status_code == 404:
            return render(errors.RouteNotFound("There is no such route. /docs lists them all."))
        return render(errors.MalformedRequest(error.detail))

    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        return render(errors.InternalError("This is a fault in Roost. Its log has the details."))
