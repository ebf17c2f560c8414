"""What an alert is about, and every type of it: its severity, its title and its cures."""

from dataclasses import dataclass, field
from typing import Any, Literal

Key = tuple[str, str]  # an alert's type and subject


@dataclass(frozen=True, slots=True)
class Condition:
    """Something that is wrong now. An alert is open for as long as it is found."""

    type: str  # a key of `ALERT_KINDS`
    subject: str
    location_id: str | None
    message: str
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> Key:
        return self.type, self.subject


@dataclass(frozen=True, slots=True)
class Cure:
    """A control that the dashboard puts beside an alert.

    `target` is a path within the dashboard, which a `page` opens and a `button` posts to. For
    `panel` it is a page of `PanelPages`, then a slash and an id. `{name}` is filled from the
    alert's document, and a cure that needs a value which the alert lacks is left out.
    """

    how: Literal["page", "button", "panel"]
    label: str
    target: str


@dataclass(frozen=True, slots=True)
class AlertKind:
    severity: Literal["critical", "warning"]
    title: str
    advice: str
    cures: tuple[Cure, ...]


OPEN_ORDER = Cure("page", "Open the order", "reservations/{reservation_id}")
OPEN_LOCATION = Cure("page", "Open the location", "locations/{location_id}")
OPEN_NODE = Cure("page", "Open the node", "locations/{location_id}?node={node_id}")
LOCATION_SETTINGS = Cure("page", "Its settings", "settings?location={location_id}")
SYNC_NOW = Cure("button", "Read the panel again", "sync")
PANEL_NODES = Cure("panel", "Nodes in the panel", "nodes")
PANEL_NODE = Cure("panel", "Node in the panel", "node/{node_id}")
PANEL_SERVER = Cure("panel", "Server in the panel", "manage_server/{server_id}")

# Gravest first: a buyer who has paid and has nothing comes before room that is running out.
ALERT_KINDS = {
    "panel_changed": AlertKind(
        "critical",
        "A different panel",
        "Correct ROOST_PANEL_URL, or run `roost sync --adopt`.",
        (PANEL_NODES, SYNC_NOW),
    ),
    "panel_stale": AlertKind(
        "critical",
        "Panel unreachable",
        "Check the panel, and run `roost doctor`.",
        (SYNC_NOW, PANEL_NODES),
    ),
    "shortfall": AlertKind(
        "critical",
        "Paid, and cannot go on",
        "Remove the cause and confirm it again, create its server, or refund it and cancel it.",
        (OPEN_ORDER,),
    ),
    "order_mismatch": AlertKind(
        "critical",
        "Another order's server",
        "Give the hold another external id, or cancel it.",
        (OPEN_ORDER, PANEL_SERVER),
    ),
    "install_failed": AlertKind(
        "critical",
        "Install failed",
        "Reinstall the server, or delete it to get the hold back. On a refund, cancel the hold.",
        (PANEL_SERVER, OPEN_ORDER),
    ),
    "gateway_refused": AlertKind(
        "critical",
        "Order refused",
        "Remove the cause, then run the order again in billing.",
        (Cure("page", "See what fits", "explain"), PANEL_SERVER, PANEL_NODES),
    ),
    "stuck": AlertKind(
        "critical",
        "Paid, and still no server",
        "Create or resize its server, or cancel the hold if it was refunded.",
        (OPEN_ORDER, PANEL_SERVER),
    ),
    "node_down": AlertKind(
        "critical",
        "Node down",
        "Start Wings on the node, or check its network. If that takes long, move its holds.",
        (OPEN_NODE, PANEL_NODE),
    ),
    "node_failing": AlertKind(
        "critical",
        "Node fails to create servers",
        "Look in its Wings' log and repair it. Then say so, or create a server there.",
        (Cure("button", "It is repaired", "nodes/{node_id}/repaired"), OPEN_NODE, PANEL_NODE),
    ),
    "node_checks_failing": AlertKind(
        "critical",
        "No node answers",
        "Check the network, DNS and firewall of the machine that runs Roost, then the nodes.",
        (PANEL_NODES,),
    ),
    "capacity_critical": AlertKind(
        "critical",
        "Nearly full",
        "Add a node or ports now, or sales here will be refused.",
        (OPEN_LOCATION, LOCATION_SETTINGS, PANEL_NODES),
    ),
    "at_risk": AlertKind(
        "warning",
        "Hold at risk",
        "Move the hold, or undo the change that threatens it.",
        (OPEN_ORDER,),
    ),
    "node_unreadable": AlertKind(
        "warning",
        "Node unreadable",
        "Open the node in the panel, and look in the panel's log.",
        (PANEL_NODE, SYNC_NOW),
    ),
    "plan_sold_out": AlertKind(
        "warning",
        "Plans sold out",
        "Add a node or ports, make room, or stop selling those plans here.",
        (Cure("page", "See what ran out", "stock?location={location_id}"), PANEL_NODES),
    ),
    "capacity_warning": AlertKind(
        "warning",
        "Filling up",
        "Plan another node, or more ports, for this location.",
        (OPEN_LOCATION, LOCATION_SETTINGS, PANEL_NODES),
    ),
}
