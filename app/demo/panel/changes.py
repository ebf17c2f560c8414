"""Changing and deleting a server."""

from typing import Any

from app.demo.panel import errors
from app.demo.panel.limits import REQUIRED_LIMITS, read_feature_limits, read_limits
from app.demo.panel.messages import Reply, Request
from app.demo.panel.model import Server, Wings, timestamp
from app.demo.panel.rendering import Renderer
from app.demo.panel.state import PanelState
from app.demo.panel.validation import Form
from app.demo.panel.wings import call_wings


def update_build(panel: PanelState, request: Request, renderer: Renderer, server: Server) -> Reply:
    """Capacity is never checked, and a failure of Wings goes unreported."""
    form = Form(request.fields)
    with panel.lock:
        wings = _wings_of(panel, server)
        limits = _read_new_limits(panel, form) | read_feature_limits(form)
        _change_ports(panel, form, server)
        for name, value in limits.items():
            setattr(server, name, value)
        server.updated_at = timestamp()
        updated = Reply.json(200, renderer.item(server))
    call_wings(panel, wings)
    return updated


def update_startup(
    panel: PanelState, request: Request, renderer: Renderer, server: Server
) -> Reply:
    """Only variables that the egg has are kept."""
    form = Form(request.body)
    with panel.lock:
        form.require("egg")
        if not panel.is_pelican:
            form.require("startup", "image")
        form.require_present("environment", "skip_scripts")
        startup, image, egg_id = form.text("startup"), form.text("image"), form.integer("egg")
        if egg_id is not None and egg_id not in panel.eggs:
            form.reject_unknown("egg")
        form.raise_if_invalid()
        assert egg_id is not None, "it is required"

        egg = panel.eggs[egg_id]
        server.egg, server.nest = egg.id, egg.nest
        server.startup, server.image = startup or server.startup, image or server.image
        server.environment |= {
            name: form.get(f"environment.{name}") or "" for name in egg.variables
        }
        server.updated_at = timestamp()
        return Reply.json(200, renderer.item(server))


def delete_server(panel: PanelState, request: Request, renderer: Renderer, server: Server) -> Reply:
    failure = call_wings(panel, _wings_of(panel, server))
    if failure and not request.path.endswith("/force"):
        raise failure
    panel.delete_server(server)
    return Reply(204)


def _wings_of(panel: PanelState, server: Server) -> Wings:
    with panel.lock:
        if server.id not in panel.servers:  # Deleted since the route found it.
            raise errors.no_such_record()
        return panel.nodes[server.node_id].wings


def _read_new_limits(panel: PanelState, form: Form) -> dict[str, Any]:
    if form.get("limits"):
        form.require(*REQUIRED_LIMITS)
        return read_limits(panel, form, "limits.")
    # Billing modules send the limits at the top level, where Pelican silently ignores them.
    return {} if panel.is_pelican else read_limits(panel, form, "")


def _change_ports(panel: PanelState, form: Form, server: Server) -> None:
    """Change nothing unless the whole form is valid."""
    if not panel.is_pelican:
        form.require("allocation")
    primary_id = form.integer("allocation")
    if primary_id is not None and primary_id not in panel.allocations:
        form.reject_unknown("allocation")
    to_add = form.integers("add_allocations")
    to_remove = form.integers("remove_allocations")
    form.raise_if_invalid()
    if not form.has("allocation"):
        raise errors.crashed("ErrorException")

    available = [
        allocation
        for allocation in panel.allocations_on(panel.nodes[server.node_id])
        if allocation.id in to_add and allocation.server_id is None
    ]
    ports = panel.allocations_of(server) + available
    kept_ids = {allocation.id for allocation in ports}.difference(to_remove)
    if primary_id is not None and primary_id not in kept_ids:
        raise errors.primary_not_assigned()
    for allocation in ports:
        allocation.server_id = server.id if allocation.id in kept_ids else None
    server.allocation_id = primary_id
