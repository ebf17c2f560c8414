"""Calling nodes and locations by their names, even once the panel has deleted them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from app.dashboard.context import Visit
from app.inventory.former_nodes import FormerNode, read_former_nodes
from app.inventory.locations import namings
from app.placement.node import Node
from app.reservations.location_view import LocationView
from app.reservations.model import Reservation


@dataclass(frozen=True, slots=True)
class Names:
    locations: Mapping[str, str]  # by id
    nodes: Mapping[int, tuple[Node, str]]  # by id, each with its location's id
    former_nodes: Sequence[FormerNode]

    @classmethod
    async def of(cls, visit: Visit) -> "Names":
        views = await visit.views()
        async with visit.services.database.autocommit() as connection:
            locations = {key: each.name for key, each in (await namings(connection)).items()}
            former = await read_former_nodes(connection)
        nodes = {node.id: (node, view.location.id) for view in views for node in view.fleet}
        return cls(locations, nodes, former)

    def location(self, location_id: str) -> str:
        return self.locations.get(location_id, location_id)

    def location_of(self, node_id: int) -> str | None:
        """Return the id of the location that a node is in now."""
        return self.nodes[node_id][1] if node_id in self.nodes else None

    def node(self, node_id: int | None, at: datetime | None = None) -> str:
        """Name the node that has this id, or that had it at a time: the panel may reuse one."""
        if not node_id:
            return "no node"
        former = [each for each in self.former_nodes if each.node_id == node_id]
        then = next((each for each in former if at and at < each.gone_at), None)
        if then is None and node_id in self.nodes:
            return self.nodes[node_id][0].mirrored.name
        return (
            f"{(then or former[-1]).name} (deleted)" if former else f"a deleted node (#{node_id})"
        )

    def node_of(self, hold: Reservation) -> str:
        """Name the node on which a reservation was last held."""
        is_there_now = hold.is_live and not hold.node_is_gone
        return self.node(hold.node_id, None if is_there_now else hold.created_at)


def node_names(views: Sequence[LocationView]) -> dict[int, str]:
    return {node.id: node.mirrored.name for view in views for node in view.fleet}
