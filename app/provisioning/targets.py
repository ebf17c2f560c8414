"""From an order in the panel's terms to the command that claims room for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from heapq import nsmallest

from app.db.engine import Database
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import LocatedServer, locate_allocations
from app.placement.node import Node
from app.placement.policy import NodePolicy
from app.placement.request import label_set
from app.placement.sizes import Size
from app.provisioning.create_server import CreateServer
from app.provisioning.deploy import Deploy, TagsByNode
from app.provisioning.named_ports import NamedPorts, PortsTaken
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.resize import Resize
from app.reservations.location_view import LocationView
from app.reservations.view_cache import ViewCache

MOST_NEIGHBOURS = 20  # that one order may try to swap with


class UnknownPort(PortsTaken):
    """The mirror does not have it."""


async def create_command(database: Database, views: ViewCache, order: CreateOrder) -> CreateServer:
    target: Deploy | NamedPorts
    if isinstance(order.where, Deployment):
        target = await _deploy(database, views, order.where, order)
        if order.where.additional:
            named = await _named_ports(database, views, order.where.additional)
            target = _on_the_node_of(named, target)
    else:
        named = await _named_ports(database, views, order.where)
        target = await _with_neighbours(views, named, order.size)
    return CreateServer(order, await _room_for(views, order), target)


async def resize_command(database: Database, found: LocatedServer, order: ResizeOrder) -> Resize:
    """The panel skips a port to add that is unknown, or on another node. So does this."""
    ports = {}
    if order.add_ports:
        async with database.autocommit() as connection:
            ports = await locate_allocations(connection, order.add_ports)
    added = (port.allocation for port in ports.values() if port.node_id == found.server.node_id)
    return Resize(found.server.id, order, tuple(added))


async def _room_for(views: ViewCache, order: CreateOrder) -> Size:
    """Its limits, and any overhead memory on top of what they are charged."""
    if not order.overhead_memory:
        return order.size
    nodes = (node for view in (await views.all())[0] for node in view.fleet)
    charges = (node.policy.charge(order.size).memory for node in nodes)
    return order.size._replace(memory=max(charges, default=0) + order.overhead_memory)


async def _deploy(
    database: Database, views: ViewCache, deployment: Deployment, order: CreateOrder
) -> Deploy:
    every, _ = await views.all()
    pelican = deployment.on_pelican
    places = deployment.tags or deployment.locations if pelican else deployment.locations
    deploy = Deploy([view.location.id for view in every], None, deployment.ports)
    if pelican and not deployment.ports.ranges:
        deploy = replace(deploy, without_port=cache(partial(_first_choices, every, order.size)))
    may_have_tags = deployment.tags or any(view.fleet.has_exclusive_nodes for view in every)
    if may_have_tags and not pelican and await _is_pterodactyl_2(database):
        deploy = _by_node_tags(every, deploy, deployment.tags, order.egg)
    if not places:
        return deploy
    if not pelican:
        return replace(
            deploy, location_ids=[each for each in deploy.location_ids if each in places]
        )
    # Pelican deploys to a node with any of the tags, whichever of them Roost calls its location.
    tags = label_set(places)
    homes = {
        node.id: view.location.id
        for view in every
        for node in view.fleet
        if tags & label_set(node.mirrored.tags, [view.location.id])
    }
    location_ids = list(dict.fromkeys(homes.values()))
    return replace(deploy, location_ids=location_ids, node_ids=frozenset(homes))


async def _is_pterodactyl_2(database: Database) -> bool:
    async with database.autocommit() as connection:
        return (await read_panel_state(connection)).is_pterodactyl_2


def _by_node_tags(
    views: Sequence[LocationView], deploy: Deploy, tags: Sequence[str], egg: int | None
) -> Deploy:
    """Keep to the nodes that are reserved for exactly these tags, and that accept the egg.

    A tag is a slug or an id. The panel drops a number that is no tag's, as an old nest's id.
    """
    nodes = [node.mirrored for view in views for node in view.fleet]
    slugs = {str(tag_id): slug for node in nodes for slug, tag_id in node.reserved_for.items()}
    wanted = label_set(slugs.get(tag, tag) for tag in tags if tag in slugs or not tag.isdecimal())
    allowed = (n.id for n in nodes if label_set(n.reserved_for) == wanted and n.accepts(egg))
    return replace(deploy, node_ids=frozenset(allowed), labels=wanted)


def _first_choices(views: Sequence[LocationView], size: Size) -> TagsByNode:
    """The nodes on which Pelican can make a server with no port, and the tags that lead there.

    Such an order cannot name its node. Pelican takes the first public one that has any of its tags,
    and room by the panel's own figures.
    """
    first: dict[tuple[str, ...], int] = {}
    for node in sorted((node for view in views for node in view.fleet), key=lambda node: node.id):
        limits = Node.of(node.mirrored, NodePolicy()).limit
        wanted = zip(node.mirrored.server_sum.plus(size), limits, strict=True)
        if node.mirrored.public and all(most is None or need <= most for need, most in wanted):
            for tags in ((), *((tag,) for tag in node.mirrored.tags)):
                first.setdefault(tags, node.id)
    return {node_id: tags for tags, node_id in first.items()}


def _on_the_node_of(named: NamedPorts, deploy: Deploy) -> Deploy:
    permitted = deploy.node_ids is None or named.node_id in deploy.node_ids
    return replace(
        deploy,
        location_ids=[each for each in named.location_ids if each in deploy.location_ids],
        node_ids=frozenset([named.node_id] if permitted else []),
        additional=named.allocations,
    )


async def _named_ports(database: Database, views: ViewCache, ids: Sequence[int]) -> NamedPorts:
    async with database.autocommit() as connection:
        found = await locate_allocations(connection, ids)
        if unknown := [each for each in ids if each not in found]:
            Freshness.of(await read_panel_state(connection), views.max_staleness).require_fresh()
            raise UnknownPort(f"The panel had no allocation {unknown[0]} at its last full read.")
    first = found[ids[0]]
    if any(each.node_id != first.node_id for each in found.values()):
        raise PortsTaken("The allocations are on more than one node.")
    return NamedPorts(first.location_id, first.node_id, tuple(found[i].allocation for i in ids))


async def _with_neighbours(views: ViewCache, named: NamedPorts, size: Size) -> NamedPorts:
    """Name the holds that the order might swap with, if their node has no room beside them."""
    view, _ = await views.one(named.location_id)
    node = view.node(named.node_id)
    if node is None or (node.free_slots and not node.short_of(node.policy.charge(size))):
        return named
    alike = (hold for hold in view.holds_on(node.id) if hold.is_waiting_for(size))
    ports = set(named.allocations)
    few = nsmallest(MOST_NEIGHBOURS, alike, key=lambda h: (ports.isdisjoint(h.allocations), h.id))
    return replace(named, neighbour_ids=frozenset(hold.id for hold in few))
