"""The rules that bear on some reservations, and where those rules' members sit."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from app.inventory.machines import Whereabouts
from app.placement.rules import Rule, Seats
from app.reservations.model import Kind, Reservation


def cart_rules(holds: Iterable[Reservation]) -> list[Rule]:
    """A cart's `colocation` is a rule like any other, on the cart's items."""
    carts = defaultdict(set)
    for hold in holds:
        if hold.colocation and (hold.is_live or hold.present_server_id):
            carts[hold.colocation].add(hold.member)
    return [
        Rule(cart.cart_id, cart.kind, frozenset(names), strict=cart.strict, of_cart=True)
        for cart, names in carts.items()
    ]


def seats_of(holds: Collection[Reservation], servers: Iterable[Whereabouts]) -> Seats:
    """A member sits where its server is, or else its live hold."""
    homes = {found.server.id: found.server for found in servers}
    seats = {
        hold.member: hold.node_id
        for hold in holds
        if hold.is_live and hold.kind is Kind.CREATE and not hold.node_is_gone
    }
    # An item stays bound to its cart even if the panel has since changed its server's id.
    seats |= {
        hold.member: homes[server_id].node_id
        for hold in holds
        if hold.colocation and (server_id := hold.present_server_id) in homes
    }
    return seats | {s.external_key: s.node_id for s in homes.values() if s.external_key}
