"""Putting the dashboard together."""

from fastapi import FastAPI, Response

from app.api.services import Services
from app.dashboard import actions, assets, signing
from app.dashboard.door import Site, Visitor, page_router
from app.dashboard.pages import demand, explain, location, overview, reservations
from app.errors import RouteNotFound
from app.keys.sessions import Sessions

_elsewhere = page_router()


@_elsewhere.get("/{rest:path}")
async def no_such_page(visit: Visitor) -> Response:
    raise RouteNotFound("The dashboard has no page at this address.")


def mount(app: FastAPI, services: Services, *, demo: bool) -> None:
    app.state.dashboard = Site(services, Sessions(services.database, services.keyring), demo)
    parts = (assets, signing, overview, location, reservations, demand, explain, actions)
    for router in (*(part.router for part in parts), _elsewhere):
        app.include_router(router, include_in_schema=False)
