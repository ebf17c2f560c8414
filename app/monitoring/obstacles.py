"""Why a node or a location is not selling, in words, and what to do about it."""

from dataclasses import dataclass

from app.placement.explanation import demotions
from app.placement.fleet import Fleet
from app.placement.for_sale import MEASURES, ForSale, NodeForSale
from app.placement.node import Node
from app.placement.unsellable import Unsellable
from app.placement.wording import amount, amount_of, count, listed


@dataclass(frozen=True, slots=True)
class Obstacle:
    code: str
    detail: str
    cure: str


# For each measure: what a node that is out of it has, and the cure.
_SHORTAGES = {
    "memory": ("no memory left", "Add a node, or raise its memory or memory_overallocate."),
    "cpu": ("no CPU left", "Add a node, or raise its cpu_threads or cpu_overallocate."),
    "disk": ("no disk left", "Add a node, or raise its disk or disk_overallocate."),
    "ports": ("no free port", "Add allocations in the panel."),
    "max_servers": ("reached max_servers", "Raise max_servers in the policy, or add a node."),
}
_STATES = {
    "maintenance": "in maintenance",
    "stale": "out of date",
    "emptying": "being emptied",
}  # Other reasons read as named.
_NAMES = {"cpu": "CPU", "max_servers": "the server limit"}


def obstacles(offer: NodeForSale) -> list[Obstacle]:
    """Return what keeps a node from selling; nothing if it sells."""
    found = []
    for reason in offer.node.reasons:
        cause = f" ({offer.node.mirrored.problem})" if reason is Unsellable.UNREADABLE else ""
        found.append(Obstacle(reason.value, reason.detail + cause, reason.cure))
    for measure in offer.out_of:
        lack, cure = _SHORTAGES[measure]
        found.append(Obstacle(measure, f"It has {lack}.", cure))
    return found


def why_last_resort(node: Node, fleet: Fleet) -> list[Obstacle]:
    """Return what makes a node the last to be chosen, although it sells."""
    cure = "Meanwhile it gets only the orders that no other node can take."
    return [Obstacle(each.code, each.detail, cure) for each in demotions(node, fleet)]


def data_warnings(node: Node) -> list[Obstacle]:
    """Return what keeps some of a node's room or ports from sale, while the rest is sold."""
    cure = "Correct it in the panel, unless it is meant. The rest of the node is sold meanwhile."
    return [Obstacle("odd", warning, cure) for warning in node.mirrored.warnings]


def why_not_selling(stock: ForSale) -> str:
    """Say why some nodes do not sell, as in "2 nodes have no free port and 1 node is drained"."""
    clauses = []
    for stop, nodes in stock.stops.most_common():
        if stop in MEASURES:
            state = f"{'has' if nodes == 1 else 'have'} {_SHORTAGES[stop][0]}"
        else:
            state = f"{'is' if nodes == 1 else 'are'} {_STATES.get(stop, stop)}"
        clauses.append(f"{count(nodes, 'node')} {state}")
    return listed(clauses) if clauses else ""


def cure_for(stock: ForSale, measure: str) -> str:
    """Say how to get more of a measure, or else how to open most of a location's closed nodes."""
    if measure in _SHORTAGES:
        return _SHORTAGES[measure][1]
    reasons = (stop for stop, _ in stock.stops.most_common() if isinstance(stop, Unsellable))
    return "For each node: " + next(each for each in reasons if each != Unsellable.PRIVATE).cure


def how_full(stock: ForSale, measure: str) -> str:
    """Say how full a location is of one measure. It goes on from "In eu, "."""
    gauge, percent = stock.gauges.get(measure), stock.percent_full(measure)
    use = f"use of {_NAMES.get(measure, measure)} is at {percent:.0f}%"
    if measure not in stock.bottlenecks:
        return f"{use}."
    if stock.is_sold_out or gauge is None:
        past = f", and {use}" if round(percent) > 100 else ""
        return f"nothing can be sold: {why_not_selling(stock)}{past}."
    if not gauge.stranded:
        return f"{use}, which leaves room for {amount(gauge.for_sale, measure)}."
    return (
        f"room for only {amount_of(gauge.for_sale, measure)} is for sale, out of "
        f"{amount(gauge.limit, measure)}. Room for another {amount(gauge.stranded, measure)} "
        f"cannot be sold: {why_not_selling(stock)}."
    )
