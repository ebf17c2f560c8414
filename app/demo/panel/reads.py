"""The GET routes. Each runs under the panel's lock."""

from app.demo.panel import attributes, errors
from app.demo.panel.deployment import Deployment, viable_nodes
from app.demo.panel.listing import Listing, contains, equals, in_no_useful_order, paginate
from app.demo.panel.messages import Reply, Request
from app.demo.panel.model import Allocation, Egg, Node
from app.demo.panel.rendering import Record, Renderer
from app.demo.panel.state import PanelState
from app.demo.panel.validation import Form, as_integer


def show(panel: PanelState, request: Request, renderer: Renderer, record: Record) -> Reply:
    return Reply.json(200, renderer.item(record))


def show_external(panel: PanelState, request: Request, renderer: Renderer, text: str) -> Reply:
    server = panel.find_server(external_id=text)
    if server is None:
        raise errors.no_such_record()
    return show(panel, request, renderer, server)


def show_nested_egg(
    panel: PanelState, request: Request, renderer: Renderer, nest: str, egg: Egg
) -> Reply:
    if as_integer(nest) != egg.nest:
        raise errors.no_such_record()
    return show(panel, request, renderer, egg)


def list_locations(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    listing = Listing({"short": contains("short"), "long": contains("long")}, sorts=["id"])
    locations = listing.select(panel.locations.values(), request.query)
    return Reply.json(200, paginate(locations, request, renderer))


def list_tags(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    listing = Listing({"slug": contains("slug")}, sorts=["id", "slug"])
    return Reply.json(200, paginate(listing.select(panel.tags, request.query), request, renderer))


def list_nodes(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    listing = Listing(
        {field: contains(field) for field in ("uuid", "name", "fqdn", "daemon_token_id")},
        sorts=["id", "uuid", "memory", "disk", *(["cpu"] if panel.is_pelican else [])],
    )
    nodes = listing.select(panel.nodes.values(), request.query)
    return Reply.json(200, paginate(nodes, request, renderer))


def list_servers(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    filters = {
        "uuid": contains("uuid"),
        "uuid_short" if panel.is_pelican else "uuidShort": contains("identifier"),
        **{field: contains(field) for field in ("name", "description", "image", "external_id")},
    }
    servers = Listing(filters, sorts=["id", "uuid"]).select(panel.servers.values(), request.query)
    return Reply.json(200, paginate(servers, request, renderer))


def list_allocations(panel: PanelState, request: Request, renderer: Renderer, node: Node) -> Reply:
    filters = {
        "ip": equals("ip"),
        "port": equals("port"),
        "ip_alias": contains("alias"),
        "server_id": _is_assigned_to,
    }
    if "," in request.query.array("filter").get("server_id", ""):
        raise errors.crashed("ErrorException")  # This filter alone takes no list.
    allocations = Listing(filters).select(panel.allocations_on(node), request.query)
    return Reply.json(200, paginate(allocations, request, renderer))


def _is_assigned_to(allocation: Allocation, server_id: str) -> bool:
    """Anything that is not an id, such as 0 or false, asks for the free ones."""
    return allocation.server_id == (as_integer(server_id) or None)


def list_deployable(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    form = Form(request.body | request.query.values)
    form.require("memory", "disk")
    wanted = {resource: form.integer(resource) or 0 for resource in ("memory", "disk", "cpu")}
    if panel.is_pelican:
        where = Deployment(tags=form.texts("tags"))
    else:
        where = Deployment(location_ids=form.integers("location_ids"))
    form.raise_if_invalid()

    nodes = in_no_useful_order(viable_nodes(panel, wanted, where))
    if not nodes and not panel.is_pelican:
        raise errors.no_viable_node()
    is_paged = form.has("page") and not panel.is_pelican
    document = paginate(nodes, request, renderer) if is_paged else renderer.collection(nodes)
    sums = {node.id: attributes.of_deployable_node(panel, node) for node in nodes}
    for item in document["data"]:
        item["attributes"] |= sums.get(item["attributes"]["id"], {})
    return Reply.json(200, document)
