"""Adding the dashboard's pages and static files to the application."""

from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.dashboard import actions, guards, login, order_actions
from app.dashboard.context import Site, Visitor, page_router
from app.dashboard.links import link
from app.dashboard.pages import (
    activity,
    demand,
    explain,
    keys,
    location,
    moves,
    node,
    node_settings,
    order,
    overview,
    plans,
    policy_versions,
    reservations,
    stock,
    waiting,
)
from app.errors import RouteNotFound
from app.keys.sessions import Sessions
from app.services import Services
from app.settings import Settings

_PARTS = (
    login,
    overview,
    waiting,
    location,
    node,
    moves,
    reservations,
    order,
    stock,
    plans,
    demand,
    explain,
    activity,
    node_settings,
    policy_versions,
    keys,
    actions,
    order_actions,
)

_not_found = page_router()


@_not_found.get("/{rest:path}")
async def no_such_page(visit: Visitor) -> Response:
    raise RouteNotFound("The dashboard has no page at this address.")


class _StaticFiles(StaticFiles):
    """Adds the security headers. Browsers revalidate each file, so an upgrade shows at once."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(guards.HEADERS | {"Cache-Control": "no-cache"})
        return response


async def _to_the_dashboard() -> Response:
    return RedirectResponse(link(), 302)


def mount(app: FastAPI, services: Services, settings: Settings, *, demo: bool) -> None:
    sessions = Sessions(services.database, services.keyring)
    app.state.dashboard = Site(services, settings, sessions, demo)
    app.mount(link("static"), _StaticFiles(packages=[("app.dashboard", "static")]))
    app.add_api_route("/", _to_the_dashboard, include_in_schema=False)
    for router in (*(part.router for part in _PARTS), _not_found):
        app.include_router(router, include_in_schema=False)
