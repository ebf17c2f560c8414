"""Editing the everyday settings of nodes, without a policy file."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from app.inventory.locations import Location
from app.placement.policy import Policy
from app.placement.request import label_set
from app.placement.sizes import RESOURCES
from app.policy.bindings import Bindings, replaced_nodes
from app.policy.store import StoredPolicy, parse_ahead
from app.values import whole_number

Table = dict[str, Any]

_ANY_NODE = 0  # No table has this id, so it gets what its location gives.


@dataclass(frozen=True, slots=True)
class SettingsEdit:
    """A change to the tables of some nodes, or else of one location, or else to the defaults.

    A key of `values` is a node key, or one such as `reserve.memory`. None takes a key out of the
    table, so that it is inherited. Whatever is not named stays as it is.
    """

    location: Location | None = None
    node_ids: Collection[int] = ()  # in that location
    values: Mapping[str, Any] = field(default_factory=dict)
    add_labels: Sequence[str] = ()
    remove_labels: Sequence[str] = ()

    async def __call__(self, connection: AsyncConnection, current: StoredPolicy) -> StoredPolicy:
        document, policy, place = copy.deepcopy(current.document), current.policy, self.location
        bindings = current.bindings.model_dump()
        if place is None:
            self._edit(_table(document, "defaults"), policy.defaults.labels)
        elif self.node_ids:
            self._edit_nodes(_table(document, "nodes"), bindings, current, place)
        else:
            # A location may have two tables, under its id and its name, which must not disagree.
            for key in policy.keys_for(place.id, place.name) or [_new_key(policy, place)]:
                table = _table(_table(document, "locations"), key)
                self._edit(table, policy.for_node(_ANY_NODE, place.id, place.name).labels)
                bindings["locations"].setdefault(key, [place.id])
        document = _tidied(document)
        keys = (await parse_ahead(document)).locations
        bindings["locations"] = {k: ids for k, ids in bindings["locations"].items() if k in keys}
        return StoredPolicy(current.version + 1, document, Bindings.model_validate(bindings))

    def _edit_nodes(
        self, tables: Table, bindings: dict[str, Any], current: StoredPolicy, place: Location
    ) -> None:
        policy, keys = current.policy, {whole_number(key): key for key in tables}
        inherits_drain = policy.for_node(_ANY_NODE, place.id, place.name).drain
        sets_more_than_drain = self.values.keys() - {"drain"} or self.add_labels
        replaced = replaced_nodes(current.bindings.nodes) if sets_more_than_drain else ()
        for node_id in self.node_ids:
            table = _table(tables, keys.get(node_id, str(node_id)))
            if node_id in replaced:  # Its table was another machine's, so it starts afresh.
                del bindings["nodes"][node_id]
                for key in table.keys() - {"drain"}:
                    del table[key]
            self._edit(table, policy.for_node(node_id, place.id, place.name).labels)
            if self.values.get("drain") is False and not inherits_drain:
                del table["drain"]
        if "drain" in self.values:  # One that is made here outlasts policies that do not end it.
            drains, chosen = set(bindings["dashboard_drains"]), set(self.node_ids)
            drains = drains | chosen if self.values["drain"] else drains - chosen
            bindings["dashboard_drains"] = sorted(drains)

    def _edit(self, table: Table, labels: Sequence[str]) -> None:
        for path, value in self.values.items():
            key, _, resource = path.partition(".")
            if resource and table.get(key) == "auto":
                table[key] = dict.fromkeys(RESOURCES, "auto")
            inner, name = (_table(table, key), resource) if resource else (table, key)
            inner[name] = value
            if value is None:
                del inner[name]
            if resource and not inner:
                del table[key]
        removed = label_set(self.remove_labels)
        kept = [each for each in labels if not label_set([each]) <= removed]
        present = label_set(kept)
        added = [each for each in self.add_labels if not label_set([each]) <= present]
        if [*kept, *added] != list(labels):
            table["labels"] = [*kept, *added]


def _table(parent: Table, key: str) -> Table:
    """Return a table, making it if it is absent, null or PHP's empty list."""
    table: Table = parent.get(key) or {}
    parent[key] = table
    return table


def _new_key(policy: Policy, place: Location) -> str:
    """Return its name, unless that could mean another location or is another's table."""
    is_taken = place.name.casefold() in map(str.casefold, policy.locations)
    return place.id if is_taken or place.name.isdigit() else place.name


def _tidied(document: Table) -> Table:
    """Drop the tables that have nothing in them."""
    for section in document.keys() & {"nodes", "locations"}:
        document[section] = {key: t for key, t in _table(document, section).items() if t}
    return {key: value for key, value in document.items() if value != {}}
