"""What every dashboard route shares: the signed-in user, and errors rendered as pages."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from app.dashboard import guards, notices
from app.dashboard.forms import Fields, FormState, Rejection, posted_fields
from app.dashboard.links import ROOT, amended, link, safe_address
from app.dashboard.rendering import render
from app.documents import reasons_by_field
from app.errors import Forbidden, InvalidRequest, PanelUnavailable, Refusal, Unauthenticated
from app.inventory.freshness import Freshness, read_panel_state
from app.keys.roles import Caller, Role
from app.keys.sessions import Sessions
from app.panel.pages import PanelPages
from app.reservations.location_view import LocationView
from app.services import Services
from app.settings import Settings

COOKIE = "roost_session"
_REJECTION = "roost.rejection"  # in the scope of a page that is drawn for a refused form


@dataclass(frozen=True, slots=True)
class Site:
    """The dashboard's state for the life of the process."""

    services: Services
    settings: Settings
    sessions: Sessions
    demo: bool


def site_of(request: Request) -> Site:
    site: Site = request.app.state.dashboard
    return site


def address_of(request: Request) -> str:
    """Return the page's own address, without the parameter that shows a notice."""
    query = request.scope["query_string"].decode(errors="replace")
    return amended(f"{quote(request.scope['path'], errors='replace')}?{query}", done=None)


def see_other(address: str) -> Response:
    return RedirectResponse(address, 303)


@dataclass(frozen=True, slots=True)
class Visit:
    """One request by a signed-in user."""

    request: Request
    caller: Caller
    session: str
    fields: Fields  # the posted form, or else the query

    @property
    def services(self) -> Services:
        return site_of(self.request).services

    @property
    def is_admin(self) -> bool:
        return self.caller.role is Role.ADMIN

    async def views(self) -> list[LocationView]:
        """Return every location's view; none before the panel's first read."""
        try:
            return (await self.services.views.all())[0]
        except PanelUnavailable:
            return []

    async def location_names(self) -> dict[str, str]:
        return {view.location.id: view.location.name for view in await self.views()}

    async def location_id(self, reference: str | None) -> str | None:
        """Return the id of the location with this id or name. An unknown one is not found."""
        return (await self.services.views.find(reference))[0].id if reference else None

    async def page(
        self, template: str, status: int = 200, /, *, refusal: Refusal | None = None, **values: Any
    ) -> Response:
        """Render a page. `refusal` is what is wrong with the query of the page's own GET form."""
        site, rejection = site_of(self.request), self.request.scope.get(_REJECTION)
        if refusal:
            rejection = Rejection(self.request.scope["path"], self.fields, refusal)
        async with self.services.database.autocommit() as connection:
            panel = await read_panel_state(connection)
        return render(
            template,
            rejection.refusal.status if rejection else status,
            demo=site.demo,
            user=self.caller,
            may_act=self.is_admin,
            token=guards.form_token(self.session),
            here=values.pop("here", None) or address_of(self.request),
            notice=notices.verified(self.session, self.fields.get(notices.PARAMETER, "")),
            rejection=rejection,
            form_state=partial(FormState.of, rejection=rejection),
            panel=PanelPages(
                site.settings.panel_for_browsers(), panel.kind, panel.is_pterodactyl_2
            ),
            now=panel.now,
            freshness=Freshness.of(panel, self.services.views.max_staleness),
            panel_problem=panel.problem,
            **values,
        )

    def done(self, notice: str, *, to: str | None = None, at: str | None = None) -> Response:
        """Redirect to the form's page, or `to` another, which then says what was done.

        `at` is the id of the element that shows the result, which the browser scrolls to.
        """
        address = to or safe_address(self.fields.get("back"))
        address = amended(address, done=notices.signed(self.session, notice))
        return see_other(f"{address}#{quote(at)}" if at else address)


async def _visit(request: Request) -> Visit:
    session = request.cookies.get(COOKIE, "")
    caller = await site_of(request).sessions.identify(session) if session else None
    if caller is None:
        raise Unauthenticated("Sign in first.")
    if request.method != "POST":
        return Visit(request, caller, session, Fields(request.query_params.multi_items()))
    fields = await posted_fields(request)
    request.state.fields = fields
    guards.require_form_token(session, fields.get("token", ""))
    return Visit(request, caller, session, fields)


Visitor = Annotated[Visit, Depends(_visit)]


async def _admin_visit(visit: Visitor) -> Visit:
    if not visit.is_admin:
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
    """Show a refused form on its own page, with what was typed. Else render an error page.

    The error page makes no query, since the database may be what is wrong.
    """
    fields: Fields = getattr(request.state, "fields", None) or Fields()
    back = safe_address(fields.get("back"))
    if request.method == "POST" and fields and not isinstance(refusal, Forbidden):
        return _PageAgain(back, Rejection(quote(request.scope["path"]), fields, refusal))
    demo = site_of(request).demo
    return render("refusal.html", refusal.status, refusal=refusal, back=back, demo=demo)


class _PageAgain(Response):
    """Answers a refused post with the page that its form was on.

    The request goes through the router once more, as a GET of that page which carries the
    rejection. So an action only has to raise, and needs to know nothing of the page.
    """

    def __init__(self, address: str, rejection: Rejection) -> None:
        super().__init__()
        self._address, self._rejection = address, rejection

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, _, query = self._address.partition("?")
        page = {"method": "GET", "path": unquote(path), "query_string": query.encode()}
        again = {**scope, **page, "path_params": {}, _REJECTION: self._rejection}
        await scope["app"].router(again, receive, send)
