"""What a host has still to set up, for the dashboard and `roost doctor`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from app.keys.keyring import KeyRecord
from app.keys.roles import Role
from app.monitoring.alert_kinds import PANEL_NODES, Cure
from app.placement.node import Node
from app.placement.unsellable import Unsellable
from app.placement.wording import count, listed
from app.reservations.location_view import LocationView
from app.settings import Settings

MOST_NAMED = 5  # nodes in one sentence

_NODE_SETTINGS = Cure("page", "Node settings", "settings")


@dataclass(frozen=True, slots=True)
class Gap:
    topic: str
    detail: str
    cure: str
    controls: tuple[Cure, ...] = ()


def left_to_set_up(
    views: Sequence[LocationView], keys: Sequence[KeyRecord], settings: Settings
) -> Iterator[Gap]:
    if not any(view.fleet for view in views):
        cure = "Add one in the panel, with its allocations. It appears here by itself."
        yield Gap("nodes", "Roost knows of no node.", cure, (PANEL_NODES,))
    yield from gaps_in_nodes(views)
    can_hold = settings.store_key or any(k.role == Role.STORE and not k.revoked_at for k in keys)
    if not can_hold and settings.gateway == "off":
        cure = "Make a store key for your shop, or turn the gateway on with `ROOST_GATEWAY`."
        keys_page = Cure("page", "Make a key", "settings/keys")
        yield Gap("shop", "No shop can hold room yet.", cure, (keys_page,))
    if not settings.notify_urls and not settings.webhook_url:
        cure = "Set `ROOST_NOTIFY_URLS`, restart Roost, and run `roost notify test`."
        yield Gap("notifications", "Nobody is told when a paid order is in trouble.", cure)


def gaps_in_nodes(views: Sequence[LocationView]) -> Iterator[Gap]:
    """Yield what the nodes that are meant for sale lack, so that Roost can count their room."""
    nodes = [
        node
        for view in views
        for node in view.fleet
        if Unsellable.PRIVATE not in node.reasons and node.trusted
    ]

    def named(lacks: Callable[[Node], bool]) -> str:
        names = [node.mirrored.name for node in nodes if lacks(node)]
        if len(names) > MOST_NAMED:
            names[MOST_NAMED - 1 :] = [count(len(names) - MOST_NAMED + 1, "other node")]
        return listed(names) if names else ""

    if names := named(lambda node: not (node.size.memory and node.size.disk)):
        detail = f"The panel gives no size of memory or disk for {names}, so it cannot be counted."
        yield Gap("size", detail, "Enter each node's memory and disk in the panel.", (PANEL_NODES,))
    if names := named(lambda node: node.size.cpu is None):
        detail = f"CPU is not checked on {names}, since no thread count is set."
        cure = "Enter it in the node settings, or set cpu_threads in the policy."
        yield Gap("threads", detail, cure, (_NODE_SETTINGS,))
    if names := named(lambda node: not node.ports.sellable_count):
        detail = f"There are no ports to sell on {names}."
        yield Gap("ports", detail, "Add allocations in the panel.", (PANEL_NODES,))
