"""From request to handler, through the panel's checks in the panel's order."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from app.demo.panel import changes, creation, errors, reads, users
from app.demo.panel.messages import API_ROOT, Reply, Request
from app.demo.panel.model import Flavour, Key
from app.demo.panel.rendering import Record, Renderer
from app.demo.panel.state import PanelState
from app.demo.panel.throttle import Throttle
from app.demo.panel.validation import Form, as_integer

LARGEST_PAGE = 100  # on Pterodactyl 2
PTERODACTYL: tuple[Flavour, ...] = ("pterodactyl", "pterodactyl2")


@dataclass(frozen=True, slots=True)
class Route:
    """`{nodes}` in a path is an id in that table; the handler is given the record."""

    method: str
    path: str
    permission: str
    handler: Callable[..., Reply]
    only_on: tuple[Flavour, ...] = (*PTERODACTYL, "pelican")

    def match(self, path: str) -> re.Match[str] | None:
        pattern = self.path.replace("{", "(?P<").replace("}", ">[^/]+)")
        return re.fullmatch(f"{API_ROOT}{pattern}/?", path)


ROUTES = (
    Route("GET", "/locations", "locations", reads.list_locations, PTERODACTYL),
    Route("GET", "/locations/{locations}", "locations", reads.show, PTERODACTYL),
    Route("GET", "/nests/{nest}/eggs/{eggs}", "eggs", reads.show_nested_egg, ("pterodactyl",)),
    Route("GET", "/eggs/{eggs}", "eggs", reads.show, ("pterodactyl2", "pelican")),
    Route("GET", "/tags", "eggs", reads.list_tags, ("pterodactyl2",)),
    Route("GET", "/nodes", "nodes", reads.list_nodes),
    Route("GET", "/nodes/deployable", "nodes", reads.list_deployable),
    Route("GET", "/nodes/{nodes}", "nodes", reads.show),
    Route("GET", "/nodes/{nodes}/allocations", "allocations", reads.list_allocations),
    Route("GET", "/servers", "servers", reads.list_servers),
    Route("GET", "/servers/external/{external_id}", "servers", reads.show_external),
    Route("GET", "/servers/{servers}", "servers", reads.show),
    Route("POST", "/servers", "servers", creation.create_server),
    Route("PATCH", "/servers/{servers}/build", "servers", changes.update_build),
    Route("PATCH", "/servers/{servers}/startup", "servers", changes.update_startup),
    Route("DELETE", "/servers/{servers}", "servers", changes.delete_server),
    Route("DELETE", "/servers/{servers}/force", "servers", changes.delete_server),
    Route("GET", "/users", "users", users.list_users),
    Route("GET", "/users/external/{external_id}", "users", users.show_external),
    Route("GET", "/users/{users}", "users", reads.show),
    Route("POST", "/users", "users", users.create_user),
)


class Router:
    def __init__(self, panel: PanelState) -> None:
        self._panel = panel
        self._throttle = Throttle()

    def answer(self, request: Request) -> Reply:
        panel = self._panel
        allowance: dict[str, str] = {}
        try:
            if panel.maintenance:
                raise errors.under_maintenance()
            route, parameters = self._find_route(request)
            key = self._authenticate(request)
            allowance = self._throttle.admit(key.owner, panel.rate_limit, panel.rate_window_seconds)
            reply = self._run(route, parameters, key, request)
        except errors.PanelError as error:
            reply = error.reply_to(request)
        reply.headers |= allowance
        return reply

    def _find_route(self, request: Request) -> tuple[Route, dict[str, str]]:
        matches = [
            (route, match.groupdict())
            for route in ROUTES
            if self._panel.flavour in route.only_on and (match := route.match(request.path))
        ]
        if not matches:
            raise errors.no_such_route(request.path)
        for route, parameters in matches:
            if route.method == request.method:
                return route, parameters
        raise errors.method_not_allowed(request.method, request.path)

    def _authenticate(self, request: Request) -> Key:
        key = self._panel.keys.get(request.bearer_token)
        if key is None:
            raise errors.unauthenticated()
        if request.is_malformed:
            raise errors.malformed_json()
        if key.owner_lacks_two_factor and not self._panel.is_pelican:
            raise errors.two_factor_required()
        if key.allowed_ips and request.caller not in key.allowed_ips:
            raise errors.address_not_allowed(request.caller)
        return key

    def _run(self, route: Route, parameters: dict[str, str], key: Key, request: Request) -> Reply:
        is_read = route.method == "GET"
        # Writes lock for themselves, since they let go of the lock to wait for Wings.
        with self._panel.lock if is_read else nullcontext():
            # Ids are looked up first, so even a key that may do nothing can get a 404.
            arguments = [self._resolve(name, text) for name, text in parameters.items()]
            if not key.owner_is_admin:
                raise errors.not_an_admin()
            if route.permission not in (key.read if is_read else key.write):
                raise errors.not_permitted()
            if is_read and self._panel.is_pterodactyl_2:
                _check_page_size(request)
            renderer = Renderer(self._panel, key, request.query.words("include"))
            return route.handler(self._panel, request, renderer, *arguments)

    def _resolve(self, parameter: str, text: str) -> Record | str:
        if parameter in ("external_id", "nest"):
            return text
        table: Mapping[int | None, Record] = getattr(self._panel, parameter)
        record = table.get(as_integer(text))
        if record is None:
            raise errors.no_such_record()
        return record


def _check_page_size(request: Request) -> None:
    form = Form(request.query.values)
    if (form.integer("per_page", least=1) or 0) > LARGEST_PAGE:
        form.reject("per_page", "max", f"The {{}} may not be greater than {LARGEST_PAGE}.")
    form.raise_if_invalid()
