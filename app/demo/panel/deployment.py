"""The panel's own placement: which nodes have room, and which port a `deploy` gets."""

import random
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from app.demo.panel import errors
from app.demo.panel.model import Allocation, Node
from app.demo.panel.state import PanelState

_PORT_RANGE = re.compile(r"(\d{4,5})-(\d{4,5})")
WIDEST_RANGE = 1000


@dataclass(frozen=True, slots=True)
class Deployment:
    """An empty collection rules nothing out."""

    location_ids: Collection[int] = ()
    tags: Collection[str] = ()
    port_ranges: Collection[str] = ()
    dedicated_ip: bool = False
    # Pterodactyl 2: the order's tags, and its egg's, which `nodes/deployable` does not know.
    reservations: Collection[str] = ()
    games: Collection[str] | None = None


def viable_nodes(panel: PanelState, wanted: Mapping[str, int], where: Deployment) -> list[Node]:
    """Maintenance mode and free ports play no part."""
    return [
        node
        for node in panel.nodes.values()
        if node.public
        and (not where.location_ids or node.location_id in where.location_ids)
        and (not where.tags or any(tag in where.tags for tag in node.tags or ()))
        and (not panel.is_pterodactyl_2 or _tags_allow(node, where))
        and _has_room(panel, node, wanted)
    ]


def choose_place(
    panel: PanelState, wanted: Mapping[str, int], where: Deployment
) -> tuple[Node, Allocation | None]:
    """Pelican gives a port only to an order that lists some."""
    nodes = viable_nodes(panel, wanted, where)
    if not nodes:
        raise errors.no_viable_node()
    if panel.is_pelican and not where.port_ranges:
        return nodes[0], None
    # A malformed range is dropped, so if all are malformed any port will do.
    ranges = [ports for text in where.port_ranges if (ports := _parse_range(text)) is not None]
    spans = (ports.stop - 1 - ports.start for ports in ranges)  # negative if it is reversed
    if any((span + 1 if panel.is_pelican else abs(span)) > WIDEST_RANGE for span in spans):
        raise errors.range_too_wide()
    candidates = [
        allocation
        for node in nodes
        for allocation in _free_allocations(panel, node, where.dedicated_ip)
        if not ranges or any(allocation.port in ports for ports in ranges)
    ]
    if not candidates:
        raise errors.no_viable_allocation()
    chosen = random.choice(candidates)
    return panel.nodes[chosen.node_id], chosen


def _tags_allow(node: Node, where: Deployment) -> bool:
    if set(node.reserved_for) != set(where.reservations):
        return False
    return where.games is None or not node.games or not set(node.games).isdisjoint(where.games)


def _has_room(panel: PanelState, node: Node, wanted: Mapping[str, int]) -> bool:
    fits = _fits_on_pelican if panel.is_pelican else _fits_on_pterodactyl
    return all(
        fits(
            used + wanted.get(resource, 0),
            getattr(node, resource),
            getattr(node, f"{resource}_overallocate"),
        )
        for resource, used in panel.allocated(node).items()
    )


def _fits_on_pterodactyl(amount: int, size: int, overallocate: int) -> bool:
    # -1 is meant to lift the limit, but gets no special case and so caps the node at 99%.
    return amount <= size * (100 + overallocate) // 100


def _fits_on_pelican(amount: int, size: int, overallocate: int) -> bool:
    # In floating point, as there: 100 at 15% falls just short of 115.
    return size == 0 or overallocate < 0 or amount <= size * (1 + overallocate / 100)


def _free_allocations(panel: PanelState, node: Node, dedicated_ip: bool) -> list[Allocation]:
    allocations = panel.allocations_on(node)
    shared = {each.ip for each in allocations if dedicated_ip and each.server_id is not None}
    return [each for each in allocations if each.server_id is None and each.ip not in shared]


def _parse_range(text: str) -> range | None:
    if text.isdecimal():
        return range(int(text), int(text) + 1)
    if ends := _PORT_RANGE.fullmatch(text):
        return range(int(ends[1]), int(ends[2]) + 1)
    return None
