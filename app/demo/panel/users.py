"""Finding and making the account that a billing module gives a server to."""

from app.demo.panel import errors
from app.demo.panel.listing import Listing, contains, paginate
from app.demo.panel.messages import Reply, Request
from app.demo.panel.rendering import Renderer
from app.demo.panel.state import PanelState
from app.demo.panel.validation import Form

UNIQUE = ("email", "username", "external_id")
NAMES = ("first_name", "last_name")


def list_users(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    listing = Listing({field: contains(field) for field in (*UNIQUE, "uuid")}, sorts=["id", "uuid"])
    users = listing.select(panel.users.values(), request.query)
    return Reply.json(200, paginate(users, request, renderer))


def show_external(panel: PanelState, request: Request, renderer: Renderer, text: str) -> Reply:
    user = panel.find_user("external_id", text)
    if user is None:
        raise errors.no_such_record()
    return Reply.json(200, renderer.item(user))


def create_user(panel: PanelState, request: Request, renderer: Renderer) -> Reply:
    form = Form(request.body)
    form.require("email", "username", *(() if panel.is_pelican else NAMES))
    given = {field: text for field in (*UNIQUE, *NAMES) if (text := form.text(field))}
    with panel.lock:
        for field in UNIQUE:
            if field in given and panel.find_user(field, given[field]):
                form.reject(field, "unique", "The {} has already been taken.")
        form.raise_if_invalid()
        return Reply.json(201, renderer.item(panel.add_user(**given)))
