"""Building the FastAPI application: its routes, middleware and OpenAPI document."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.datastructures import Headers
from starlette.types import Scope

from app.api.access import bearer_key
from app.api.routes import (
    admin,
    availability,
    health,
    monitoring,
    moves,
    placement,
    plans,
    policy,
    reservations,
    rules,
    servers,
    stock,
)
from app.keys.roles import Role
from app.services import Services
from app.web.admission import Admission, TrafficClasses
from app.web.cors import OpenToAnySite, pattern_of_subdomains
from app.web.problems import Problem, answer_errors_as_problems, render
from app.web.tracing import Tracing

BROWSING = ("/v1/locations", "/v1/quotes", "/v1/plans", stock.STOCK_PATH, stock.WIDGET_PATH)
STATIC_FILES = ("/docs", "/openapi.json", "/static-offline-docs", "/dashboard/static")
EXPOSED_HEADERS = ("ETag", "Idempotent-Replayed", "Retry-After", "Roost-Role", "X-Request-Id")
DESCRIPTION = """
Hold room on a Pterodactyl or Pelican node during checkout, and count every sale exactly once.

Press **Authorize** and paste a key to try the calls. `memory` and `disk` are in MiB, and `cpu` in
percent of one thread. Errors are RFC 9457 problems with a permanent `code`.
"""


def build_api(
    services: Services,
    *,
    cors_origins: Sequence[str],
    other_traffic: TrafficClasses,
    lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]],
) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="Roost",
        version=version("roost"),
        description=DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # `Tracing` does this.
        swagger_ui_parameters={"validatorUrl": None},  # It would call another site.
    )
    app.state.services = services
    modules = availability, reservations, admin, servers, policy, placement, rules, monitoring
    routers = availability.fast_router, reservations.fast_router, *(each.router for each in modules)
    for router in (*routers, plans.router, stock.router, moves.router, health.router):
        app.router.routes += router.routes  # `include_router` would match each request twice.
    answer_errors_as_problems(app)
    _describe_problems(app)

    def role_of(scope: Scope) -> Role | None:
        caller = services.keyring.last_known(bearer_key(Headers(scope=scope)))
        return caller.role if caller else None

    classes = {STATIC_FILES: render, **other_traffic, BROWSING: render, ("",): render}
    app.add_middleware(Admission, classes=classes, kind_of_caller=role_of)
    if cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_origin_regex=pattern_of_subdomains(cors_origins),
            allow_methods=["GET", "POST", "PATCH", "PUT", "DELETE"],
            allow_headers=["*"],
            expose_headers=EXPOSED_HEADERS,
        )
    else:  # So that the widget works as soon as it is pasted into a page.
        app.add_middleware(OpenToAnySite, path=stock.STOCK_PATH, expose_headers=EXPOSED_HEADERS)
    app.add_middleware(Tracing, metrics=services.metrics)
    return app


def _describe_problems(app: FastAPI) -> None:
    """Add the `Problem` schema, which the routes' errors refer to, to the OpenAPI document.

    If the routes declared it as a model, FastAPI would list it under the wrong media type.
    """
    generate = app.openapi
    _, schemas = models_json_schema(
        [(Problem, "serialization")], ref_template="#/components/schemas/{model}"
    )

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["schemas"].update(schemas["$defs"])
        # Generators name a class by its title, which a model's input and output would share.
        for name, schema in document["components"]["schemas"].items():
            schema["title"] = name.replace("-", "")
        return document

    app.openapi = openapi  # type: ignore[method-assign]
