"""Whose server is this? Matching servers to reservations by their external ids.

An id alone does not prove it. Ids start again when a host changes billing systems, and two shops
on one panel can use the same one. A wrong match frees a paid order's room, while a missed one only
counts a sale twice until staff look at the alert. So a server that is plainly another order's is
left to count by itself, and any lesser difference is accepted and noted in the history.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from app.inventory.queries import LocatedServer
from app.keys.roles import GATEWAY
from app.reservations.model import UNPLACED, Kind, Reservation, Shortfall
from app.reservations.prefetch import Prefetched

TOLERANCE = 0.1  # of a held amount: a server that is so close to it is what was sold


class Match(NamedTuple):
    """What the mirror has under a reservation's external id."""

    own: LocatedServer | None = None
    mismatched_server_id: int | None = None


def match(prefetched: Prefetched, hold: Reservation, *, has_room: bool) -> Match:
    """Find the reservation's server. `has_room` is whether it was live before this change."""
    named = prefetched.servers_named(hold.external_key)
    for found in named:
        if not _is_another_orders(prefetched, hold, found, has_room):
            return Match(own=found)
    return Match(mismatched_server_id=named[0].server.id if named else None)


def by_priority(holds: Collection[Reservation], memory: int) -> list[Reservation]:
    """Order the reservations that share an external id, for a server with this much memory.

    A client that has been paid comes first. Among its reservations, one with room to hand over
    does, since the others are then settled by the same server.
    """
    paid_clients = {hold.client for hold in holds if hold.paid_at}
    return sorted(
        holds,
        key=lambda hold: (
            hold.client not in paid_clients,
            not hold.is_live,
            hold.paid_at is None,
            abs(hold.size.memory - memory),
            hold.shortfall is Shortfall.EXTERNAL_ID_IN_USE,
            hold.created_at,
        ),
    )


def is_plainly_not_for(
    hold: Reservation, memory: int, location_ids: Collection[str | None]
) -> bool:
    """Whether a server of this size, in any of these locations, is too unlike a paid hold."""
    elsewhere = {hold.ordered_location_id, hold.location_id}.isdisjoint(location_ids)
    resized = abs(memory - hold.size.memory) > hold.size.memory * TOLERANCE
    return elsewhere and resized and hold.paid_at is not None


def sales_in(holds: Iterable[Reservation]) -> list[Reservation]:
    """Those of a server's reservations by which a shop sold it. The gateway is no shop."""
    return [hold for hold in holds if hold.kind is Kind.CREATE and hold.client != GATEWAY]


def differences(hold: Reservation, found: LocatedServer) -> dict[str, dict[str, object]]:
    """Where the server is not what was held, as {field: {"held": …, "server": …}}."""
    server = found.server
    held = {**hold.size._asdict(), "location_id": hold.location_id, "node_id": hold.node_id}
    made = {**server.size._asdict(), "location_id": found.location_id, "node_id": server.node_id}
    return {
        name: {"held": held[name], "server": made[name]}
        for name in held
        if made[name] not in (held[name], None) and (name, held[name]) != ("node_id", UNPLACED)
    }


def _is_another_orders(
    prefetched: Prefetched, hold: Reservation, found: LocatedServer, has_room: bool
) -> bool:
    server = found.server
    if prefetched.was_named_before(server, hold):
        return True
    if is_plainly_not_for(hold, server.memory, [found.location_id]):
        return True
    # One server takes over one hold's room. A shop's lapsed hold for the same order has none.
    return hold.client != GATEWAY and any(
        sale.id != hold.id and (has_room or sale.client != hold.client)
        for sale in sales_in(prefetched.reservations_of(server.id))
    )
