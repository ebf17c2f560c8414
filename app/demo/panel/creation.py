"""POST /servers: check, commit, then call Wings, with no lock held from one step to the next."""

import threading
import time
from dataclasses import dataclass, replace
from typing import Any

from app.demo.panel import errors
from app.demo.panel.deployment import Deployment, choose_place
from app.demo.panel.limits import REQUIRED_LIMITS, read_feature_limits, read_limits
from app.demo.panel.messages import Reply, Request
from app.demo.panel.model import Allocation, Node, Server
from app.demo.panel.rendering import Renderer
from app.demo.panel.state import PanelState
from app.demo.panel.validation import Form, as_integer
from app.demo.panel.wings import answers, call_wings


@dataclass(frozen=True, slots=True)
class _Order:
    """A create that has passed its checks, which may be out of date by the time it commits."""

    fields: dict[str, Any]
    node: Node
    primary: Allocation | None
    additional_ids: list[int]


def create_server(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    with panel.lock:
        order = _check(panel, Form(request.fields))
    time.sleep(panel.commit_seconds)
    with panel.lock:
        server = _commit(panel, order)
        wings = panel.nodes[server.node_id].wings
        created = Reply.json(201, renderer.item(server))

    if failure := call_wings(panel, wings):
        # Pelican cleans up only after a failed connection, not after an error reply.
        if not (panel.is_pelican and answers(wings)):
            call_wings(panel, wings)
            panel.delete_server(server)
        raise failure
    if panel.install_seconds is not None:
        installer = threading.Timer(panel.install_seconds, _finish_install, (panel, server))
        installer.daemon = True
        installer.start()
    return created


def _check(panel: PanelState, form: Form) -> _Order:
    fields = _read_fields(panel, form)
    if form.has("deploy"):
        where = _read_deployment(panel, form)
        additional_ids = form.unchecked_integers("allocation.additional")
        form.raise_if_invalid()
        return _Order(fields, *choose_place(panel, fields, where), additional_ids)

    # Naming a port skips every check on its node: capacity, visibility and maintenance.
    form.require("allocation.default")
    paths = ["allocation.default", *form.unchecked_members("allocation.additional")]
    ports = [port for path in paths if (port := _read_free_allocation(panel, form, path))]
    form.raise_if_invalid()
    return _Order(fields, panel.nodes[ports[0].node_id], ports[0], [port.id for port in ports[1:]])


def _read_fields(panel: PanelState, form: Form) -> dict[str, Any]:
    form.require("name", "user", "egg", *REQUIRED_LIMITS)
    if not panel.is_pelican:
        form.require("docker_image", "startup")
    form.require_present("environment")
    optional = {
        "external_id": _read_external_id(panel, form),
        "name": form.text("name"),
        "description": form.text("description"),
        "user": form.integer("user", least=1),
        "egg": form.integer("egg", least=1),
        "image": form.text("docker_image"),
        "startup": form.text("startup"),
        "environment": {
            path.removeprefix("environment."): form.get(path) or ""
            for path in form.members("environment")
        },
    }
    given = {name: value for name, value in optional.items() if value is not None}
    return given | read_limits(panel, form, "limits.") | read_feature_limits(form)


def _read_external_id(panel: PanelState, form: Form) -> str | None:
    external_id = form.text("external_id", longest=255 if panel.is_pelican else 191)
    if external_id is not None and panel.find_server(external_id):
        form.reject("external_id", "unique", "The {} has already been taken.")
    return external_id


def _read_deployment(panel: PanelState, form: Form) -> Deployment:
    form.require("deploy")
    port_ranges = form.texts("deploy.port_range")
    if panel.is_pelican:
        dedicated_ip = bool(form.boolean("deploy.dedicated_ip"))
    else:  # A slip in its rules lets any value through.
        dedicated_ip = form.get("deploy.dedicated_ip") not in (None, 0, "0")
    if form.get("deploy"):
        places = "deploy.tags" if panel.is_pelican else "deploy.locations"
        form.require_present(places, "deploy.port_range")
        form.require("deploy.dedicated_ip")
    where = Deployment(port_ranges=port_ranges, dedicated_ip=dedicated_ip)
    if panel.is_pelican:
        return replace(where, tags=form.texts("deploy.tags"))
    where = replace(where, location_ids=form.integers("deploy.locations"))
    if not panel.is_pterodactyl_2:
        return where
    egg = panel.eggs.get(as_integer(form.get("egg")) or 0)
    return replace(where, reservations=_read_tags(panel, form), games=egg.games if egg else ())


def _read_tags(panel: PanelState, form: Form) -> list[str]:
    """Each is a slug or an id. A number that is no tag's is taken for an old nest, and dropped."""
    slugs = {name: tag.slug for tag in panel.tags for name in (tag.slug, str(tag.id))}
    given = [str(form.get(path)) for path in form.members("deploy.tags") if form.get(path)]
    if any(name not in slugs and not name.isdecimal() for name in given):
        form.reject_unknown("deploy.tags")
    return [slugs[name] for name in given if name in slugs]


def _read_free_allocation(panel: PanelState, form: Form, path: str) -> Allocation | None:
    if (allocation_id := form.integer(path)) is None:
        return None
    allocation = panel.allocations.get(allocation_id)
    if allocation is None or allocation.server_id is not None:
        form.reject_unknown(path)
        return None
    return allocation


def _commit(panel: PanelState, order: _Order) -> Server:
    _check_constraints(panel, order)
    server = panel.add_server(order.node, status="installing", allocations=[], **order.fields)
    if order.primary is None:
        return server
    server.allocation_id = order.primary.id
    for allocation_id in (order.primary.id, *order.additional_ids):
        allocation = panel.allocations.get(allocation_id)
        # Pelican skips a port that was taken meanwhile; Pterodactyl takes it away.
        if allocation and (allocation.server_id is None or not panel.is_pelican):
            panel.assign(allocation, server)
    return server


def _check_constraints(panel: PanelState, order: _Order) -> None:
    """The database is the only guard against a race, and it knows nothing of capacity."""
    primary, external_id = order.primary, order.fields.get("external_id")
    is_gone = order.node.id not in panel.nodes or (primary and primary.id not in panel.allocations)
    if is_gone or (external_id and panel.find_server(external_id)):
        raise errors.crashed("QueryException")
    primary_ids = {server.allocation_id for server in panel.servers_on(order.node)}
    if primary and primary.id in primary_ids and not panel.is_pelican:  # which has no such index
        raise errors.primary_taken_meanwhile()


def _finish_install(panel: PanelState, server: Server) -> None:
    with panel.lock:
        if server.status == "installing":
            server.status = None
