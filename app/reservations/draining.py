"""Closing one node to new sales, or opening it again, as an edit of the policy."""

from typing import Any

from app.errors import NodeNotFound
from app.placement.policy import Policy
from app.policy.store import StoredPolicy
from app.reservations.view import LocationView
from app.values import whole_number


def with_drain(
    stored: StoredPolicy, view: LocationView, node_id: int, *, drain: bool
) -> dict[str, Any]:
    """The policy's document, with a `drain` key for the node only where it makes a difference."""
    if view.node(node_id) is None:
        raise NodeNotFound(f"There is no node {node_id} in {view.location.name}.")
    nodes = dict(stored.document.get("nodes") or {})
    name = next((name for name in nodes if whole_number(name) == node_id), str(node_id))
    keys = dict(nodes.pop(name, None) or {})
    keys.pop("drain", None)
    rest = {key: value for key, value in stored.document.items() if key != "nodes"}
    inherited = Policy.model_validate(rest).for_node(node_id, view.location.id, view.location.name)
    if inherited.drain != drain:
        keys["drain"] = drain
    if keys:
        nodes[name] = keys
    return {**rest, "nodes": nodes} if nodes else rest
