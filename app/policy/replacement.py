"""What a new policy inherits from the one that it replaces."""

from itertools import combinations
from typing import Any

from app.errors import InvalidRequest
from app.placement.policy import NodePolicy, Policy
from app.policy.bindings import Bindings, Namings, locations_named
from app.policy.differences import differences
from app.policy.store import StoredPolicy
from app.values import whole_number


def succeeding(
    current: StoredPolicy, document: dict[str, Any], policy: Policy, namings: Namings
) -> StoredPolicy:
    """The next version: the host's document, with the dashboard's drains that it does not end."""
    old_tables, drains = Policy.model_validate(current.document).nodes, []
    for node_id in current.bindings.dashboard_drains:
        table = policy.nodes.get(node_id, NodePolicy())
        if table.drain or "drain" not in table.model_fields_set:
            drains.append(node_id)
            document = with_drain(document, node_id, drain=True)
    # A table that the host has rewritten is meant for the node that has its id now.
    nodes = {
        node_id: binding
        for node_id, binding in current.bindings.nodes.items()
        if _but_for_drain(old_tables.get(node_id)) == _but_for_drain(policy.nodes.get(node_id))
        and node_id in policy.nodes
    }
    locations = _bind_locations(policy, current.bindings.locations, namings)
    _refuse_contradictions(policy, locations, namings)
    bindings = Bindings(locations=locations, nodes=nodes, dashboard_drains=drains)
    return StoredPolicy(current.version + 1, document, bindings)


def with_drain(document: dict[str, Any], node_id: int, *, drain: bool | None) -> dict[str, Any]:
    """The document with this `drain` key for the node, or with none."""
    nodes = dict(document.get("nodes") or {})
    name = next((name for name in nodes if whole_number(name) == node_id), str(node_id))
    nodes[name] = {**(nodes.get(name) or {}), "drain": drain}
    if drain is None:
        del nodes[name]["drain"]
        if not nodes[name]:
            del nodes[name]
    rest = {key: value for key, value in document.items() if key != "nodes"}
    return {**document, "nodes": nodes} if nodes else rest


def _but_for_drain(table: NodePolicy | None) -> dict[str, Any]:
    return table.model_dump(exclude_unset=True, exclude={"drain"}) if table else {}


def _bind_locations(
    policy: Policy, earlier: dict[str, list[str]], namings: Namings
) -> dict[str, list[str]]:
    """A key keeps its meaning, unless a new key names its location and it now names another."""
    today = {key: locations_named(key, namings) for key in policy.locations}
    in_any_case = {key.casefold(): ids for key, ids in earlier.items()}
    kept = {key: earlier.get(key) or in_any_case.get(key.casefold()) for key in policy.locations}
    newly_named = {found for key, ids in today.items() if not kept[key] for found in ids}
    constraint = {}
    for key, ids in kept.items():
        if not ids or (today[key] and not newly_named.isdisjoint(ids)):
            ids = sorted(today[key])
        if ids:
            constraint[key] = ids
    return constraint


def _refuse_contradictions(
    policy: Policy, constraint: dict[str, list[str]], namings: Namings
) -> None:
    """Two tables for one location both count, so they must not give one key two values."""
    keys_by_location: dict[str, list[str]] = {}
    for key in policy.locations:
        for location_id in constraint.get(key) or [key.casefold()]:
            keys_by_location.setdefault(location_id, []).append(key)
    for location_id, keys in keys_by_location.items():
        tables = {key: policy.locations[key].model_dump(exclude_unset=True) for key in keys}
        for first, second in combinations(keys, 2):
            for path, one, other in differences(tables[first], tables[second]):
                # A table of scorers is taken whole, so any difference in it would lose one.
                of_scorers = path[:2] == ("placement", "scorers") and all(
                    "scorers" in tables[key].get("placement", {}) for key in (first, second)
                )
                if of_scorers or None not in (one, other):
                    name = namings[location_id].name if location_id in namings else first
                    reason = f"differs from locations.{first}, and both tables are for {name}"
                    raise InvalidRequest({".".join(("locations", second, *path)): reason})
