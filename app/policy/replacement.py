"""What a new policy inherits from the one that it replaces."""

from itertools import combinations
from typing import Any

from app.errors import InvalidRequest
from app.placement.policy import NodePolicy, Policy
from app.policy.bindings import Bindings, Namings, by_spelling, locations_named
from app.policy.differences import differences
from app.policy.store import StoredPolicy, valid_policy
from app.values import whole_number

MOST_TABLES_A_LOCATION = 10  # Each is compared with every other.


def succeeding(
    current: StoredPolicy, document: dict[str, Any], policy: Policy, namings: Namings
) -> StoredPolicy:
    """The next version: the host's document, with the dashboard's drains that it does not end."""
    old_tables, no_table, drains = valid_policy(current.document).nodes, NodePolicy(), []
    for node_id in current.bindings.dashboard_drains:
        table = policy.nodes.get(node_id, no_table)
        if table.drain or "drain" not in table.model_fields_set:
            drains.append(node_id)
    if drains:
        document = _with_drains(document, drains)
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


def _with_drains(document: dict[str, Any], node_ids: list[int]) -> dict[str, Any]:
    nodes = dict(document.get("nodes") or {})
    names = {whole_number(name): name for name in nodes}
    for node_id in node_ids:
        name = names.get(node_id, str(node_id))
        nodes[name] = {**(nodes.get(name) or {}), "drain": True}
    return {**document, "nodes": nodes}


def _but_for_drain(table: NodePolicy | None) -> dict[str, Any]:
    return table.model_dump(exclude_unset=True, exclude={"drain"}) if table else {}


def _bind_locations(
    policy: Policy, earlier: dict[str, list[str]], namings: Namings
) -> dict[str, list[str]]:
    """A key keeps its meaning, unless a new key names its location and it now names another."""
    alike = by_spelling(namings)
    today = {key: locations_named(key, alike.get(key.casefold(), {})) for key in policy.locations}
    in_any_case = {key.casefold(): ids for key, ids in earlier.items()}
    kept = {key: earlier.get(key) or in_any_case.get(key.casefold()) for key in policy.locations}
    newly_named = {found for key, ids in today.items() if not kept[key] for found in ids}
    bound = {}
    for key, ids in kept.items():
        if not ids or (today[key] and not newly_named.isdisjoint(ids)):
            ids = sorted(today[key])
        if ids:
            bound[key] = ids
    return bound


def _refuse_contradictions(policy: Policy, bound: dict[str, list[str]], namings: Namings) -> None:
    """Two tables for one location both count, so they must not give one key two values."""
    keys_by_location: dict[str, list[str]] = {}
    for key in policy.locations:
        for location_id in bound.get(key) or [key.casefold()]:
            keys_by_location.setdefault(location_id, []).append(key)
    for location_id, keys in keys_by_location.items():
        if len(keys) == 1:
            continue
        if len(keys) > MOST_TABLES_A_LOCATION:
            reason = f"is one of over {MOST_TABLES_A_LOCATION} tables for the same location"
            raise InvalidRequest({f"locations.{keys[-1]}": reason})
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
