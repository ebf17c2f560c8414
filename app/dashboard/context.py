"""What every dashboard route shares: the signed-in user, and errors rendered as pages."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from app.dashboard import guards
from app.dashboard.formatting import NOTICES
from app.dashboard.forms import posted_fields
from app.dashboard.links import ROOT, amended, link, safe_address
from app.dashboard.rendering import render
from app.documents import reasons_by_field
from app.errors import Forbidden, InvalidRequest, PanelUnavailable, Refusal, Unauthenticated
from app.inventory.freshness import Freshness, read_panel_state
from app.keys.roles import Caller, Role
from app.keys.sessions import Sessions
from app.reservations.location_view import LocationView
from app.services import Services

COOKIE = "roost_session"


@dataclass(frozen=True, slots=True)
class Site:
    """The dashboard's state for the life of the process."""

    services: Services
    sessions: Sessions
    demo: bool


def site_of(request: Request) -> Site:
    site: Site = request.app.state.dashboard
    return site


def address_of(request: Request) -> str:
    """Return the page's own address, without the parameter that shows a notice."""
    query = request.scope["query_string"].decode(errors="replace")
    return amended(f"{quote(request.scope['path'], errors='replace')}?{query}", done=None)


def names_of(views: list[LocationView]) -> dict[str, str]:
    return {view.location.id: view.location.name for view in views}


def see_other(address: str) -> Response:
    return RedirectResponse(address, 303)


@dataclass(frozen=True, slots=True)
class Visit:
    """One request by a signed-in user."""

    request: Request
    caller: Caller
    session: str
    fields: dict[str, str]  # the posted form, or else the query

    @property
    def services(self) -> Services:
        return site_of(self.request).services

    async def views(self) -> list[LocationView]:
        """Return every location's view; none before the panel's first read."""
        try:
            return (await self.services.views.all())[0]
        except PanelUnavailable:
            return []

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        async with self.services.database.autocommit() as connection:
            panel = await read_panel_state(connection)
        return render(
            template,
            status,
            demo=site_of(self.request).demo,
            caller=self.caller,
            may_act=self.caller.role is Role.ADMIN,
            token=guards.form_token(self.session),
            here=address_of(self.request),
            notice=NOTICES.get(self.fields.get("done", "")),
            now=panel.now,
            freshness=Freshness.of(panel, self.services.views.max_staleness),
            panel_problem=panel.problem,
            **values,
        )

    def done(self, notice: str) -> Response:
        """Redirect to the page that the form was on, which then shows one of `NOTICES`."""
        return see_other(amended(safe_address(self.fields.get("back")), done=notice))


async def _visit(request: Request) -> Visit:
    session = request.cookies.get(COOKIE, "")
    caller = await site_of(request).sessions.identify(session) if session else None
    if caller is None:
        raise Unauthenticated("Sign in first.")
    if request.method != "POST":
        return Visit(request, caller, session, dict(request.query_params))
    fields = await posted_fields(request)
    request.state.back = fields.get("back")
    guards.require_form_token(session, fields.get("token", ""))
    return Visit(request, caller, session, fields)


Visitor = Annotated[Visit, Depends(_visit)]


async def _admin_visit(visit: Visitor) -> Visit:
    if visit.caller.role is not Role.ADMIN:
        raise Forbidden("A viewer only looks. Sign in with an admin key to change anything.")
    return visit


Admin = Annotated[Visit, Depends(_admin_visit)]


def page_router() -> APIRouter:
    return APIRouter(prefix=ROOT, route_class=_PageRoute)


class _PageRoute(APIRoute):
    """Refuses cross-site posts, turns errors into pages, and adds the security headers."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                if request.method == "POST":
                    guards.require_same_origin(request)
                response = await handle(request)
            except Unauthenticated:
                wanted = address_of(request) if request.method == "GET" else ROOT
                response = see_other(link("sign-in", back=None if wanted == ROOT else wanted))
            except RequestValidationError as error:
                reasons = reasons_by_field(error.errors(), skip=1)
                response = _refused(request, InvalidRequest(reasons))
            except Refusal as refusal:
                response = _refused(request, refusal)
            for name, value in guards.HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return guarded


def _refused(request: Request, refusal: Refusal) -> Response:
    """Render an error page. It makes no query, since the database may be what is wrong."""
    back = safe_address(getattr(request.state, "back", None))
    demo = site_of(request).demo
    return render("refusal.html", refusal.status, refusal=refusal, back=back, demo=demo)
