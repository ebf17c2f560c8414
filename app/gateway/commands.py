"""From an order in the panel's terms to a command in Roost's, and from its refusal back."""

from collections.abc import Collection

from app.errors import (
    ExternalIdInUse,
    InvalidRequest,
    InvalidState,
    NoCapacity,
    Refusal,
)
from app.gateway.messages import Rejection
from app.gateway.orders import CreateOrder, Deployment
from app.inventory.freshness import Freshness, read_panel_state
from app.inventory.queries import LocatedServer, locate_allocations, locate_servers
from app.panel.records import PanelKind
from app.placement.request import label_set
from app.placement.sizes import Size
from app.provisioning.create_server import CreateServer, Deploy
from app.provisioning.in_flight import Resize
from app.provisioning.named_ports import NamedPorts, PortsTaken
from app.reservations.commands.upgrade import ServerReference, Upgrade, location_of
from app.reservations.model import GATEWAY
from app.services import Services


class UnknownPort(PortsTaken):
    """The mirror does not have it."""


async def provision_for(roost: Services, order: CreateOrder) -> CreateServer:
    where = order.where
    target = await (
        _deploy(roost, where) if isinstance(where, Deployment) else _pin(roost, where, order.size)
    )
    return CreateServer(await _room_for(roost, order), order.egg, order.external_id, target)


async def _room_for(roost: Services, order: CreateOrder) -> Size:
    """Its limits, and any overhead memory on top of what they are charged."""
    if not order.overhead_memory:
        return order.size
    views, _ = await roost.views.all()
    charges = (node.policy.charge(order.size).memory for view in views for node in view.fleet)
    memory = max(charges, default=order.size.memory) + order.overhead_memory
    return order.size._replace(memory=memory)


async def locate(roost: Services, server_id: int) -> LocatedServer | None:
    async with roost.database.autocommit() as connection:
        return next(iter(await locate_servers(connection, [server_id], ())), None)


def resize_for(
    found: LocatedServer, size: Size, overhead: int | None
) -> tuple[Resize, Collection[str]]:
    """The command, and the locations that it needs locked."""
    upgrade = Upgrade(GATEWAY, ServerReference(found.server.id), size, overhead_memory=overhead)
    return Resize(upgrade), [location_of(found)]


def only_shrinks(present: Size, asked: Size) -> bool:
    """0 is unlimited, and what that is charged is for the policy to say."""
    return all(new == old or 0 < new < old for old, new in zip(present, asked, strict=True))


def rejection_for(refusal: Refusal | Rejection, *, no_room: str) -> Rejection:
    """WHMCS reads any 400 as "no nodes", so nothing else gets one."""
    if isinstance(refusal, Rejection):
        return refusal
    detail = f"Roost: {refusal.detail}"
    match refusal:
        case NoCapacity():
            return Rejection(400, no_room, detail)
        case ExternalIdInUse():
            return Rejection.invalid(
                "external_id", "unique", "The external id has already been taken."
            )
        case PortsTaken():
            return Rejection.invalid("allocation.default", "exists", detail)
        case InvalidRequest():
            return Rejection.invalid("deploy", "array", detail)
        case InvalidState():
            return Rejection(409, "ConflictHttpException", detail)
    return Rejection(503, "HttpException", detail)


async def _deploy(roost: Services, deployment: Deployment) -> Deploy:
    views, _ = await roost.views.all()
    async with roost.database.autocommit() as connection:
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


async def _pin(roost: Services, allocation_ids: list[int], size: Size) -> NamedPorts:
    async with roost.database.autocommit() as connection:
        found = await locate_allocations(connection, allocation_ids)
        state = await read_panel_state(connection)
    if unknown := [each for each in allocation_ids if each not in found]:
        Freshness.of(state, roost.views.max_staleness).require_fresh()
        raise UnknownPort(f"The panel had no allocation {unknown[0]} at its last full read.")
    primary = found[allocation_ids[0]]
    if any(each.node_id != primary.node_id for each in found.values()):
        raise PortsTaken("The allocations are on more than one node.")
    ports = tuple(found[each].allocation for each in allocation_ids)
    view, _ = await roost.views.one(primary.location_id)
    alike = (
        h for h in view.holds.values() if h.node_id == primary.node_id and h.is_waiting_for(size)
    )
    return NamedPorts(
        primary.location_id, primary.node_id, ports, frozenset(hold.id for hold in alike)
    )
