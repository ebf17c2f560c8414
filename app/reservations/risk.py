"""How a change made behind Roost's back threatens a hold."""

from app.placement.node import Node
from app.reservations.model import Kind, Reservation, Risk


def risk_to(hold: Reservation, node: Node | None) -> Risk | None:
    """The gravest risk. `node` must already count the hold."""
    if not hold.is_live:
        return None
    if node is None or hold.node_is_gone:
        return Risk.NODE_GONE
    # An upgrade belongs on its server's node, wherever that is and whether or not it sells.
    if hold.kind is Kind.CREATE:
        if hold.location_id != hold.ordered_location_id:
            return Risk.NODE_MOVED
        if node.machine.maintenance_mode:
            return Risk.NODE_IN_MAINTENANCE
    claim = hold.claim(node.policy)
    if node.overfull_in(claim.size):
        return Risk.NODE_OVERFULL
    short_of_ports = len(claim.allocations) < hold.ports.count
    if short_of_ports or not node.ports.intact(claim.allocations, claim.dedicated_ip):
        return Risk.PORTS_LOST
    return None
