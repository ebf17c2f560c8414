"""What each risk and each shortfall means, and what cures it, for alerts and an order's page."""

from typing import NamedTuple

from app.reservations.model import Kind, Reservation, Risk, Shortfall


class Wording(NamedTuple):
    title: str
    news: str  # goes on from the order's name
    advice: str


_MOVE = "Move the hold to another node"
_REFUND = "refund it and cancel it"

RISKS = {
    Risk.NODE_GONE: Wording("Node deleted", "is on a node that has been deleted", f"{_MOVE}."),
    Risk.NODE_MOVED: Wording(
        "Node in another location",
        "is on a node that is now in another location",
        f"{_MOVE}, or put the node back in the panel.",
    ),
    Risk.NODE_IN_MAINTENANCE: Wording(
        "Node in maintenance",
        "is on a node that is in maintenance",
        f"{_MOVE}, or end the maintenance in the panel.",
    ),
    Risk.NODE_DOWN: Wording(
        "Node down", "is on a node that does not answer", f"{_MOVE}, or bring the node back."
    ),
    Risk.NODE_DRAINED: Wording(
        "Node drained", "is on a node that has been drained", f"{_MOVE}, or undrain the node."
    ),
    Risk.NODE_OVERFULL: Wording(
        "Node over its limit",
        "is on a node that now has more servers and holds than fit",
        f"{_MOVE}, or make room on the node.",
    ),
    Risk.PORTS_LOST: Wording(
        "Port lost",
        "has lost a port, which was taken or deleted in the panel",
        "Give it new ports. If none is free, first add allocations in the panel.",
    ),
}
# An upgrade cannot be moved: it stays on its server's node.
_UPGRADE_ADVICE = {
    Risk.NODE_OVERFULL: "Make room on the node, or transfer its server to one that has room.",
    Risk.NODE_DOWN: "Bring the node back before its server is resized.",
}

SHORTFALLS = {
    Shortfall.NO_CAPACITY: Wording(
        "Paid, no room",
        "was paid for, and there is no room",
        f"Add or free room, or create its server by hand; or {_REFUND}.",
    ),
    Shortfall.PANEL_UNAVAILABLE: Wording(
        "Paid during an outage",
        "was paid for while the panel could not be read, and has no room",
        f"Bring the panel back; or {_REFUND}.",
    ),
    Shortfall.EXTERNAL_ID_IN_USE: Wording(
        "Paid, id in use",
        "was paid for while another live hold had its external id",
        "Give it another external id, or confirm it again once the other hold has ended.",
    ),
    Shortfall.CANCELLED: Wording(
        "Paid after cancelling",
        "was paid for after it had been cancelled",
        "Order it again in the shop under the same id; or refund it, and mark it refunded here.",
    ),
    Shortfall.FULFILLED_UNDER_ANOTHER_ID: Wording(
        "Paid under another id",
        "was paid for, but its server has another external id",
        "If that server is the buyer's, confirm it with the server's id; else refund the payment.",
    ),
    Shortfall.SERVER_GONE: Wording(
        "Paid, server deleted",
        "is a paid upgrade, and its server has been deleted",
        "Refund it, and mark it refunded here.",
    ),
    Shortfall.ANOTHER_UPGRADE: Wording(
        "Paid, another upgrade open",
        "was paid for while its server had another live upgrade",
        f"Cancel the other upgrade and confirm this one again; or {_REFUND}.",
    ),
}


def of_risk(hold: Reservation, risk: Risk) -> Wording:
    if hold.kind is Kind.CREATE:
        return RISKS[risk]
    advice = _UPGRADE_ADVICE.get(risk, f"Put its server's node right in the panel; or {_REFUND}.")
    return RISKS[risk]._replace(advice=advice)


def of_shortfall(hold: Reservation, shortfall: Shortfall) -> Wording:
    wording = SHORTFALLS[shortfall]
    if hold.kind is Kind.UPGRADE and shortfall is Shortfall.NO_CAPACITY:
        wording = wording._replace(advice=f"Make room on its server's node; or {_REFUND}.")
    if hold.in_line_since:
        next_step = "It is in line, and is confirmed by itself as soon as it fits."
    elif shortfall in (Shortfall.NO_CAPACITY, Shortfall.PANEL_UNAVAILABLE):
        next_step = "It is not in line until it is confirmed again."
    else:
        return wording
    return wording._replace(advice=f"{next_step} {wording.advice}")
