"""Pterodactyl 2's node tags, which say where `deploy` may put a server.

A node has tags of two kinds. Its *games* limit it to eggs that have one of them. Its *reservations*
limit it to orders whose `deploy.tags` are exactly those. The API lists a tag's nodes without saying
which kind it is to each, so that is inferred: a tag that is built in, or that an egg has, is a
game, and any other is a reservation. A game's tag can also be used as a reservation. That shows in
`nodes/deployable`, which leaves out every reserved node.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.panel import parsing
from app.panel.records import NodeReport, PanelNode, Record, Words
from app.values import Id

UNKNOWN_RESERVATION = {"reserved": 0}  # for a key that may not read the tags


@dataclass(frozen=True, slots=True)
class NodeTags:
    reserved_for: Mapping[str, int] = field(default_factory=dict)  # each tag's id, by its slug
    egg_ids: tuple[int, ...] | None = None  # None: any


class Tag(NamedTuple):
    id: int
    slug: str
    is_game: bool
    node_ids: list[int]
    egg_ids: list[int]


class _Fields(Record):
    id: Id
    slug: Words
    is_predefined: bool = False


def read_tag(item: Any) -> Tag:
    tag = parsing.record(_Fields, item, "tag")
    node_ids = parsing.related_ids(item, "nodes", "node")
    if node_ids is None:
        raise parsing.Garbled("a tag came without its nodes")
    egg_ids = parsing.related_ids(item, "eggs", "egg") or []
    return Tag(tag.id, tag.slug, tag.is_predefined or bool(egg_ids), node_ids, egg_ids)


def by_node(
    reports: Iterable[NodeReport], tags: list[Tag] | None, deployable: Collection[int] | None
) -> dict[int, NodeTags]:
    """`tags` and the `deployable` nodes for an empty server are None if they cannot be read."""
    of_node = defaultdict(list)
    for tag in tags or ():
        for node_id in tag.node_ids:
            of_node[node_id].append(tag)

    found = {}
    for report in reports:
        own, node = of_node[report.id], report.node
        is_reserved = bool(
            node and deployable is not None and node.id not in deployable and _would_deploy(node)
        )
        reserved = {tag.slug: tag.id for tag in own if not tag.is_game}
        if is_reserved and not reserved:
            reserved = UNKNOWN_RESERVATION if tags is None else {tag.slug: tag.id for tag in own}
        games = [tag for tag in own if tag.slug not in reserved]
        egg_ids = tuple(sorted({egg for tag in games for egg in tag.egg_ids})) if games else None
        found[report.id] = NodeTags(reserved, egg_ids)
    return found


def _would_deploy(node: PanelNode) -> bool:
    """Whether nothing but a reservation could keep it out of `nodes/deployable`."""
    return (
        node.public
        and node.sums.memory * 100 <= node.memory * (100 + node.memory_overallocate)
        and node.sums.disk * 100 <= node.disk * (100 + node.disk_overallocate)
    )
