"""Changing the mirror, and in the same transaction everything that this means for the holds."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from app.db.engine import Mutex, acquire, among
from app.db.tables import IS_LIVE, reservations
from app.inventory.change import MirrorChange
from app.inventory.locations import Touched, new_version
from app.inventory.queries import LocatedServer
from app.inventory.rows import NodeRow
from app.inventory.twins import follow_twins
from app.keys.roles import GATEWAY
from app.placement.ports import Allocation
from app.policy.following import follow_panel
from app.reservations.handover import (
    following,
    fulfil,
    fulfil_if_grown,
    give_back,
    hand_over,
    has_grown,
    ip_to_keep,
    is_installed,
)
from app.reservations.model import Kind, Reservation, Shortfall, Status, oldest_first
from app.reservations.prefetch import Needs
from app.reservations.unit_of_work import SYSTEM, UnitOfWork
from app.reservations.writer import Transaction, Writer

_hold = reservations.c


@asynccontextmanager
async def mirror_transaction(writer: Writer) -> AsyncIterator[Transaction]:
    """The mirror's writers take turns, so each can compare at leisure before it stops any sale."""
    async with writer.transaction() as transaction:
        await acquire(transaction.connection, Mutex.MIRROR)
        yield transaction


async def apply_change(
    transaction: Transaction, change: MirrorChange, *, new_policy: bool = False
) -> None:
    if not change and not new_policy:
        return
    connection = transaction.connection
    # Every location, because a hold in any of them may be getting a new server's external id at
    # this moment. Each side would miss the other's uncommitted row, and the sale would count twice.
    location_ids = await transaction.lock(None)
    new_policy |= await follow_panel(connection, change)
    await change.write(connection)
    twin_ids = await follow_twins(connection, change)
    if new_policy:
        for location_id in location_ids:
            await new_version(connection, location_id, Touched(everything=True))

    work = await transaction.begin_work(await transaction.lock(None))  # with any new ones
    nameless = await _nameless_arrivals(connection, work, change)
    needs = Needs(
        external_keys=await _awaited_keys(connection, change),
        server_ids={edit.before.id for edit in change.servers if edit.before} | set(nameless),
    )
    await work.prefetched.fetch(connection, needs)

    gone_nodes = {node.id: node.uuid or "" for edit in change.nodes if (node := edit.departed)}
    _follow_nodes(work, change, gone_nodes)
    _follow_ports(work, change)
    uninstalled = _part_from_gone_servers(work, change)
    # Arrivals first: what they release must be free before a hold that comes back looks for room.
    for key in sorted(needs.external_keys):
        hand_over(work, key)
    for server_id, hold in nameless.items():
        if found := work.prefetched.server(server_id):
            fulfil(work, work.views[hold.location_id].holds[hold.id], found, SYSTEM)
    for hold in sorted(uninstalled, key=lambda hold: hold.paid_at is None):
        give_back(work, hold, gone_nodes)
    with_holds = {hold.present_server_id for hold in work.prefetched.reservations.values()}
    for edit in change.servers:
        if edit.before and not edit.departed and edit.before.id in with_holds:
            _follow_server(work, edit.before.id)
    node_ids = None if new_policy or change.locations else change.node_ids | twin_ids
    for view in work.views.values():
        work.reassess(view, node_ids)


async def _awaited_keys(connection: AsyncConnection, change: MirrorChange) -> set[str]:
    """The external ids that a reservation waits for, and whose server may have changed."""
    keys = {edit.after.external_key for edit in change.servers if edit.after} - {None}
    is_open = or_(IS_LIVE, _hold.shortfall.is_not(None))
    # A mismatch can also end when its server's node is read, or changes location.
    affected = among(_hold.external_key, keys) | _hold.mismatched_server_id.is_not(None)
    return set(await connection.scalars(select(_hold.external_key).where(affected, is_open)))


async def _nameless_arrivals(
    connection: AsyncConnection, work: UnitOfWork, change: MirrorChange
) -> dict[int, Reservation]:
    """An order through the gateway may have no external id. Its server is known by its port."""
    arrivals = [edit.arrived for edit in change.servers if edit.arrived]
    if not arrivals:
        return {}
    forwarded = list(await connection.scalars(select(_hold.id).where(_hold.settle_at.is_not(None))))
    waiting = {
        (hold.node_id, hold.allocations[0].id): hold
        for view in work.views.values()
        for hold in filter(None, map(view.holds.get, forwarded))
        if hold.is_live and hold.allocations and not hold.external_id
    }
    return {
        server.id: waiting.pop(seat)
        for server in arrivals
        if (seat := (server.node_id, server.allocation_id or 0)) in waiting
    }


def _holds_on(work: UnitOfWork, node_ids: Collection[int]) -> list[Reservation]:
    views = work.views.values() if node_ids else ()
    return oldest_first(h for view in views for h in view.holds.values() if h.node_id in node_ids)


def _follow_nodes(work: UnitOfWork, change: MirrorChange, gone_nodes: Mapping[int, str]) -> None:
    """Take holds along when their node changes location, and off a node that is gone.

    They keep its id, but not their claim on it, since the panel may give that id to another node.
    """
    present = {
        after.id: after
        for edit in change.nodes
        if (after := edit.after)
        and not (edit.before and _identity(edit.before) == _identity(after))
    }
    for hold in _holds_on(work, {*present, *gone_nodes}):
        followed, node = hold, present.get(hold.node_id)
        if hold.awaits_server and hold.node_id in gone_nodes and not hold.node_is_gone:
            followed = replace(hold, gone_node_uuid=gone_nodes[hold.node_id])
        elif node and hold.gone_node_uuid in (None, node.uuid or ""):
            followed = hold.on(node.location_id or hold.location_id, node.id, hold.allocations)
        if followed != hold:
            work.save(followed, None, SYSTEM)


def _identity(node: NodeRow) -> tuple[str | None, str | None]:
    return node.uuid, node.location_id


def _follow_ports(work: UnitOfWork, change: MirrorChange) -> None:
    """Give held ports their new addresses. The panel knows a port by its allocation id."""
    ports = {(p.node_id, p.id): Allocation(p.id, p.ip, p.port) for p in change.ports}
    owners = {(p.node_id, p.ip, p.port): p.id for p in change.ports}
    holds = [h for h in _holds_on(work, {node for node, _ in ports}) if not h.node_is_gone]
    held = {(hold.node_id, port.id) for hold in holds for port in hold.allocations}
    changed = []
    for hold in holds:
        node_id = hold.node_id
        now = {old: ports.get((node_id, old.id), old) for old in hold.allocations}
        # A deleted port's address may have passed to a port that somebody else holds.
        allocations = tuple(
            port
            for port in now.values()
            if (owner := owners.get((node_id, port.ip, port.port))) == port.id
            or (node_id, owner) not in held
        )
        if allocations != hold.allocations:
            kept_ip = next((now[old].ip for old in now if old.ip == hold.kept_ip), hold.kept_ip)
            changed.append(replace(hold, allocations=allocations, kept_ip=kept_ip))
    work.vacate(hold.id for hold in changed)
    for hold in changed:
        work.save(hold, "changed", SYSTEM, reason="a port's address changed in the panel")


def _part_from_gone_servers(work: UnitOfWork, change: MirrorChange) -> list[Reservation]:
    """End what depended on servers that are gone. Returns the sales that were never installed."""
    gone = {edit.departed.id for edit in change.servers if edit.departed}
    orphans = (h for h in work.prefetched.reservations.values() if h.present_server_id in gone)
    uninstalled = []
    for hold in oldest_first(orphans):
        parted = replace(work.prefetched.reservations[hold.id], server_gone=True, kept_ip=None)
        if hold.is_live:
            _cancel_upgrade(work, parted)
        elif work.save(parted, None, SYSTEM).fallback:
            uninstalled.append(parted)
    return uninstalled


def _cancel_upgrade(work: UnitOfWork, upgrade: Reservation) -> None:
    cancelled = upgrade.cancelled()
    if upgrade.paid_at and upgrade.client != GATEWAY:  # Somebody is owed a refund.
        cancelled = cancelled.falling_short(Shortfall.SERVER_GONE, work.now)
    work.save(cancelled, "cancelled", SYSTEM, reason="its server was deleted")


def _follow_server(work: UnitOfWork, server_id: int) -> None:
    found = work.prefetched.server(server_id)
    assert found is not None, "the change has just written it"
    for hold in work.prefetched.reservations_of(server_id):
        if hold.kind is Kind.UPGRADE:
            _follow_with_upgrade(work, hold, found)
            continue
        if hold.fallback and is_installed(found.server):  # A later reinstall is no failed sale.
            hold = work.save(replace(hold, fallback=None), None, SYSTEM)
        if hold.ports.dedicated_ip:
            _follow_with_dedicated_ip(work, hold, found)


def _follow_with_dedicated_ip(work: UnitOfWork, hold: Reservation, found: LocatedServer) -> None:
    same_node = found.server.node_id == hold.node_id
    if same_node and (not found.allocation or found.allocation.ip == hold.kept_ip):
        return
    # On its own node, a server whose primary port is now on a shared IP may still use the old one.
    kept_ip = ip_to_keep(work, hold, found) or (hold.kept_ip if same_node else None)
    if kept_ip != hold.kept_ip or not same_node:
        moved = replace(
            hold,
            location_id=found.location_id or hold.location_id,
            node_id=found.server.node_id,
            allocations=tuple(filter(None, [found.allocation])),
            kept_ip=kept_ip,
        )
        work.save(moved, None, SYSTEM)


def _follow_with_upgrade(work: UnitOfWork, upgrade: Reservation, found: LocatedServer) -> None:
    followed = following(upgrade, found)
    if upgrade.is_live:
        if followed.node_id != upgrade.node_id:
            followed = work.save(followed, "moved", SYSTEM, from_node_id=upgrade.node_id)
        elif followed != upgrade:
            followed = work.save(followed, None, SYSTEM)
        fulfil_if_grown(work, followed)
    elif upgrade.shortfall and upgrade.status is Status.EXPIRED:  # Staff may resize it by hand.
        fulfil_if_grown(work, followed)
    elif upgrade.shortfall and has_grown(work, followed):
        work.save(replace(upgrade, shortfall=None), "changed", SYSTEM, resolved=upgrade.shortfall)
