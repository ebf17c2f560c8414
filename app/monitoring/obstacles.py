"""Why a node is not selling, and what to do about it."""

from dataclasses import dataclass

from app.placement.node import Node
from app.placement.sizes import RESOURCES
from app.placement.unsellable import Unsellable


@dataclass(frozen=True, slots=True)
class Obstacle:
    code: str
    detail: str
    cure: str


def oddities(node: Node) -> list[Obstacle]:
    """What keeps some of its room or ports from sale, while the rest is sold."""
    cure = "Correct it in the panel, unless it is meant. The rest of the node is sold meanwhile."
    return [Obstacle("odd", warning, cure) for warning in node.mirrored.warnings]


def obstacles(node: Node) -> list[Obstacle]:
    """Empty if it can take a server."""
    found = []
    for reason in node.reasons:
        cause = f" ({node.mirrored.problem})" if reason is Unsellable.UNREADABLE else ""
        found.append(Obstacle(reason.value, reason.detail + cause, reason.cure))
    if not node.ports.free_count:
        found.append(Obstacle("ports", "It has no free port.", "Add allocations in the panel."))
    if not node.free_slots:
        cure = "Raise max_servers in the policy, or add a node."
        found.append(Obstacle("max_servers", "It has as many servers as it may.", cure))
    for resource, left in zip(RESOURCES, node.available, strict=True):
        if left == 0:
            cure = f"Add a node, or raise its {resource} or {resource}_overallocate."
            found.append(Obstacle(resource, f"It has no {resource} left.", cure))
    return found
