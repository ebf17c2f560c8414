"""From an order in the panel's terms to the command that holds room for it."""

from app.db.engine import Database
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import locate_allocations
from app.panel.records import PanelKind
from app.placement.request import label_set
from app.placement.sizes import Size
from app.provisioning.create_server import CreateServer, Deploy
from app.provisioning.named_ports import NamedPorts, PortsTaken
from app.provisioning.orders import CreateOrder, Deployment
from app.reservations.view_cache import ViewCache


class UnknownPort(PortsTaken):
    """The mirror does not have it."""


async def command_for(database: Database, cache: ViewCache, order: CreateOrder) -> CreateServer:
    target: Deploy | NamedPorts
    if isinstance(order.where, Deployment):
        target = await _deploy(database, cache, order.where)
    else:
        target = await _named_ports(database, cache, order.where, order.size)
    return CreateServer(await _room_for(cache, order), order.egg, order.external_id, target)


async def _room_for(cache: ViewCache, order: CreateOrder) -> Size:
    """Its limits, and any overhead memory on top of what they are charged."""
    if not order.overhead_memory:
        return order.size
    views, _ = await cache.all()
    charges = (node.policy.charge(order.size).memory for view in views for node in view.fleet)
    memory = max(charges, default=order.size.memory) + order.overhead_memory
    return order.size._replace(memory=memory)


async def _deploy(database: Database, cache: ViewCache, deployment: Deployment) -> Deploy:
    views, _ = await cache.all()
    async with database.autocommit() as connection:
        pelican = (await read_panel_state(connection)).kind == PanelKind.PELICAN
    places = deployment.tags or deployment.locations if pelican else deployment.locations
    if not places:
        return Deploy([view.location.id for view in views], None, deployment.ports)
    if not pelican:
        named = [view.location.id for view in views if view.location.id in places]
        return Deploy(named, None, deployment.ports)
    # Pelican deploys to a node with any of the tags, whichever of them Roost calls its location.
    tags = label_set(places)
    homes = {
        node.id: view.location.id
        for view in views
        for node in view.fleet
        if tags & label_set(node.mirrored.tags, [view.location.id])
    }
    return Deploy(list(dict.fromkeys(homes.values())), frozenset(homes), deployment.ports)


async def _named_ports(
    database: Database, cache: ViewCache, allocation_ids: list[int], size: Size
) -> NamedPorts:
    async with database.autocommit() as connection:
        found = await locate_allocations(connection, allocation_ids)
        state = await read_panel_state(connection)
    if unknown := [each for each in allocation_ids if each not in found]:
        Freshness.of(state, cache.max_staleness).require_fresh()
        raise UnknownPort(f"The panel had no allocation {unknown[0]} at its last full read.")
    primary = found[allocation_ids[0]]
    if any(each.node_id != primary.node_id for each in found.values()):
        raise PortsTaken("The allocations are on more than one node.")
    ports = tuple(found[each].allocation for each in allocation_ids)
    view, _ = await cache.one(primary.location_id)
    alike = (
        h for h in view.holds.values() if h.node_id == primary.node_id and h.is_waiting_for(size)
    )
    return NamedPorts(
        primary.location_id, primary.node_id, ports, frozenset(hold.id for hold in alike)
    )
