"""Which location or node a table or a rule was written for.

The host names them as the panel does, and the panel's names change: staff rename a location, and a
restore gives a node's id to another machine. So what each name meant is stored beside the document
that uses it. A name with nothing stored means what it means in the panel today.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from app.inventory.change import Edit
from app.inventory.locations import Naming
from app.inventory.rows import NodeRow

Namings = Mapping[str, Naming]  # by location id


class NodeBinding(NamedTuple):
    """The UUIDs of the node that an id meant, and of the last node seen with that id."""

    meant: str
    present: str


NodeBindings = dict[int, NodeBinding]


class Bindings(BaseModel, frozen=True):
    """What is stored beside a policy."""

    locations: dict[str, list[str]] = {}  # the ids that each key of `[locations]` stands for
    nodes: NodeBindings = {}
    dashboard_drains: list[int] = []


def replaced_nodes(bindings: NodeBindings) -> set[int]:
    """The ids that now belong to another node than the one that was meant."""
    return {node_id for node_id, (meant, present) in bindings.items() if meant != present}


def follow_nodes(
    bindings: NodeBindings, named: Collection[int], edits: Iterable[Edit[NodeRow]]
) -> NodeBindings:
    """The bindings of the ids in `named`, after these edits of the mirror."""
    bindings = dict(bindings)
    for row in (row for edit in edits for row in edit.states):
        if row.uuid and row.id in named:
            meant = bindings[row.id].meant if row.id in bindings else row.uuid
            bindings[row.id] = NodeBinding(meant, row.uuid)
    return bindings


def locations_named(key: str, namings: Namings) -> set[str]:
    """The locations that have this id or name today. An id wins, unless it is a tag."""
    current = {
        location_id: naming
        for location_id, naming in namings.items()
        if naming.declared or _is_tag(location_id, naming)
    }
    if key in current and not _is_tag(key, current[key]):
        return {key}
    return {found for found, naming in current.items() if naming.name.casefold() == key.casefold()}


def by_spelling(namings: Namings) -> dict[str, Namings]:
    """The locations that a key could name, by its lower case, so that it need not try them all."""
    found: dict[str, dict[str, Naming]] = {}
    for location_id, naming in namings.items():
        for spelling in (location_id, naming.name):
            found.setdefault(spelling.casefold(), {})[location_id] = naming
    return dict(found)


def follow_locations(
    key: str,
    bound: Collection[str],
    before: Namings,
    after: Namings,
    retagged: Mapping[str, str],
) -> list[str]:
    """The locations that a table stands for, once their names have gone from `before` to `after`.

    It stays with a location for as long as the panel has it, and then passes to whichever has its
    last name. A tag of that name counts at once: that is what an upgrade to Pelican turns it into.
    """
    meant = set(bound) or locations_named(key, before)
    namesakes = {found for each in meant for found in locations_named(before[each].name, after)}
    tags = {found for found in namesakes if _is_tag(found, after[found])}
    tags |= {retagged[each] for each in meant if each in retagged}
    if any(before[each].declared and after[each].declared for each in meant):
        return sorted(meant | tags)
    named = locations_named(key, after)
    still_gone = {each for each in meant if not after[each].declared}
    return sorted(tags | (named if key in named else namesakes or named or still_gone))


def renamed_tags(
    before: Namings, nodes: Iterable[NodeRow], edits: Iterable[Edit[NodeRow]]
) -> dict[str, str]:
    """Each tag that all of its nodes have given up for one new tag, and that new tag."""
    edited = {edit.after.id: edit.after for edit in edits if edit.after}
    homes: dict[str, set[str | None]] = {}
    for node in nodes:
        if (old := node.location_id) and _is_tag(old, before[old]):
            now = edited.get(node.id, node)
            gave_up = old in node.tags and old not in now.tags and now.location_id in now.tags
            homes.setdefault(old, set()).add(now.location_id if gave_up else None)
    return {
        old: new for old, (new, *more) in homes.items() if new and new not in before and not more
    }


def _is_tag(location_id: str, naming: Naming) -> bool:
    """A Pelican tag is both the id and the name of its location."""
    return naming.name == location_id
