"""What a change to the mirror means for reservations, as steps that run in the order of `STEPS`.

They run in the transaction that writes the change, so that no reader ever sees a server beside the
hold that it replaces, or neither. Like commands, they do no I/O.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from app.errors import Refusal
from app.inventory.queries import LocatedServer
from app.inventory.rows import NodeRow, Server
from app.keys.roles import GATEWAY
from app.placement.blame import causes_of_refusal
from app.placement.filtering import FilterResult
from app.placement.ports import Allocation
from app.reconcile.claim_steps import (
    end_creates_that_worked,
    link_calls_to_servers,
    move_claims_with_nodes,
)
from app.reconcile.reconciliation import Reconciliation
from app.reconcile.transfers import follow_transfers
from app.reservations.commands.base import placed_again
from app.reservations.handover import (
    following,
    fulfil_if_grown,
    give_back,
    hand_over,
    has_grown,
    ip_to_keep,
    is_installed,
)
from app.reservations.model import (
    Kind,
    Reservation,
    Shortfall,
    Status,
    endangers_holds,
    oldest_first,
)
from app.reservations.unit_of_work import SYSTEM, UnitOfWork


def _holds_on(work: UnitOfWork, node_ids: Collection[int]) -> list[Reservation]:
    return oldest_first(hold for view in work.views.values() for hold in view.holds_on(*node_ids))


def _upgrades_in_line(work: UnitOfWork, node_ids: Collection[int]) -> list[Reservation]:
    views = work.views.values() if node_ids else ()
    in_line = (hold for view in views for hold in view.line.entries.values())
    return oldest_first(h for h in in_line if h.kind is Kind.UPGRADE and h.node_id in node_ids)


def follow_nodes(work: UnitOfWork, read: Reconciliation) -> None:
    """Take holds along when their node changes location, and off a node that is gone.

    They keep its id, but not their claim on it, since the panel may give that id to another node.
    """
    present = {
        after.id: after
        for edit in read.change.nodes
        if (after := edit.after)
        and not (edit.before and _identity(edit.before) == _identity(after))
    }
    for hold in _holds_on(work, {*present, *read.gone_nodes}) + _upgrades_in_line(work, present):
        followed, node = hold, present.get(hold.node_id)
        if hold.awaits_server and hold.node_id in read.gone_nodes and not hold.node_is_gone:
            followed = replace(hold, gone_node_uuid=read.gone_nodes[hold.node_id])
        elif node and hold.gone_node_uuid in (None, node.uuid or ""):
            followed = hold.on(node.location_id or hold.location_id, node.id, hold.allocations)
            if hold.can_wait:  # Its node has come back.
                followed = replace(followed, in_line_since=None)
        if followed != hold:
            work.save(followed, None, SYSTEM)


def _identity(node: NodeRow) -> tuple[str | None, str | None]:
    return node.uuid, node.location_id


def follow_ports(work: UnitOfWork, read: Reconciliation) -> None:
    """Give held ports their new addresses. The panel knows a port by its allocation id."""
    ports = {(p.node_id, p.id): Allocation(p.id, p.ip, p.port) for p in read.change.ports}
    owners = {(p.node_id, p.ip, p.port): p.id for p in read.change.ports}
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


def part_from_gone_servers(work: UnitOfWork, read: Reconciliation) -> None:
    """End what depended on servers that are gone. Notes the sales that were never installed."""
    gone: dict[int | None, Server] = {s.id: s for e in read.change.servers if (s := e.departed)}
    orphans = (h for h in work.prefetched.reservations.values() if h.present_server_id in gone)
    for hold in oldest_first(orphans):
        parted = replace(work.prefetched.reservations[hold.id], server_gone=True, kept_ip=None)
        if hold.is_live:
            _cancel_upgrade(work, parted)
        elif hold.in_line_since:
            why = Shortfall.SERVER_GONE
            hopeless = replace(parted.falling_short(why, work.now), in_line_since=None)
            work.save(hopeless, "shortfall", SYSTEM, reason=why)
        elif hold.fallback:  # The event that gives it back says what happened.
            read.uninstalled.append(work.save(parted, None, SYSTEM))
        elif hold.kind is Kind.CREATE:
            _tell_of_server(work, parted, "deleted", gone[hold.server_id], None)
        else:
            work.save(parted, None, SYSTEM)


def _tell_of_server(
    work: UnitOfWork, sale: Reservation, change: str, before: Server, after: Server | None
) -> Reservation:
    def state(server: Server) -> dict[str, object]:
        return {"status": server.status, "node_id": server.node_id, **server.size._asdict()}

    told = {"change": change, "before": state(before), "server": after and state(after)}
    return work.save(sale, "server_changed", SYSTEM, decision=None, **told)


def _cancel_upgrade(work: UnitOfWork, upgrade: Reservation) -> None:
    cancelled = upgrade.cancelled()
    if upgrade.paid_at and upgrade.client != GATEWAY:  # Somebody is owed a refund.
        cancelled = cancelled.falling_short(Shortfall.SERVER_GONE, work.now)
    work.save(cancelled, "cancelled", SYSTEM, reason="its server was deleted")


def hand_over_to_new_servers(work: UnitOfWork, read: Reconciliation) -> None:
    for key in sorted(read.awaited_keys):
        hand_over(work, key)


def give_back_uninstalled(work: UnitOfWork, read: Reconciliation) -> None:
    for hold in sorted(read.uninstalled, key=lambda hold: hold.paid_at is None):
        give_back(work, hold, read.gone_nodes)
        if read.node_ids is not None:  # It may overfill a node that the read did not touch.
            read.node_ids.add(work.prefetched.reservations[hold.id].node_id)


def follow_move_plans(work: UnitOfWork, read: Reconciliation) -> None:
    """Tick off moves. A finished one lets its ports go before its sale takes over its IP."""
    read.move_plans.follow(work, read.gone_nodes, read.gone_server_ids)


def leave_emptied_nodes(work: UnitOfWork, read: Reconciliation) -> None:
    """Place a hold elsewhere that was given back to a node which a plan is emptying.

    It can use the room that the plan kept for its server, and has just let go.
    """
    for hold in (work.prefetched.reservations[each.id] for each in read.uninstalled):
        view = work.view(hold.location_id)
        node = view.node(hold.node_id) if hold.is_live and not hold.node_is_gone else None
        if node and node.closures and not view.has_call(hold):
            with suppress(Refusal):  # The plan then says that the hold is in its way.
                placed, decision = placed_again(work, hold, elsewhere=True)
                details = {"from_node_id": node.id, "failed": False}
                work.save(placed, "moved", SYSTEM, decision=decision, **details)


def follow_servers(work: UnitOfWork, read: Reconciliation) -> None:
    """Bring sales and upgrades up to date with their servers' status, size and node."""
    with_holds = {hold.present_server_id for hold in work.prefetched.reservations.values()}
    for edit in read.change.servers:
        if edit.before and not edit.departed and edit.before.id in with_holds:
            _follow_server(work, edit.before)


def line_up_stranded(work: UnitOfWork, read: Reconciliation) -> None:
    """Put paid holds that have lost their nodes in line, as shortfalls if no other has room."""
    stranded = (h for h in work.prefetched.saved.values() if h.is_stranded and not h.in_line_since)
    for hold in oldest_first(stranded):
        filtered = FilterResult(work.view(hold.ordered_location_id).fleet, hold.request)
        if filtered.fits or hold.shortfall:
            work.save(hold.in_line(work.now), None, SYSTEM)
        else:
            why, causes = Shortfall.NO_CAPACITY, causes_of_refusal([filtered])
            short = hold.falling_short(why, work.now)
            limited_by = list(filtered.reason_counts())
            work.save(short, "shortfall", SYSTEM, reason=why, limited_by=limited_by, causes=causes)


def note_working_nodes(work: UnitOfWork, read: Reconciliation) -> None:
    """A server that has been installed on a node, or has reached it, shows that the node works."""
    for edit in read.change.servers:
        if (server := edit.after) and server.status is None:
            before = None if edit.arrived else edit.before
            if not before or before.node_id != server.node_id or not is_installed(before):
                work.note_working(server.node_id)


def reassess_risks(work: UnitOfWork, read: Reconciliation) -> None:
    """Flag and clear risks. Holds that are not flagged are passed over on a node that is sound."""
    for view in work.views.values():
        if read.node_ids is None or read.change.is_structural:
            work.reassess(view, read.node_ids)
            continue
        here = {node_id for node_id in read.node_ids if view.node(node_id)}
        if endangering := {node_id for node_id in here if endangers_holds(view.node(node_id))}:
            work.reassess(view, endangering)
        work.reassess(view, here - endangering, only=view.at_risk)


# Hand-overs come before holds are given back, since what they release may be the room needed.
STEPS = (
    follow_nodes,
    follow_ports,
    move_claims_with_nodes,
    link_calls_to_servers,
    part_from_gone_servers,
    end_creates_that_worked,
    hand_over_to_new_servers,
    give_back_uninstalled,
    follow_transfers,
    follow_move_plans,
    leave_emptied_nodes,
    follow_servers,
    line_up_stranded,
    note_working_nodes,
)


def _follow_server(work: UnitOfWork, before: Server) -> None:
    found = work.prefetched.server(before.id)
    assert found is not None, "the change has just written it"
    for hold in work.prefetched.reservations_of(before.id):
        if hold.kind is Kind.UPGRADE:
            _follow_with_upgrade(work, hold, found)
            continue
        if hold.fallback and is_installed(found.server):  # A later reinstall is no failed sale.
            hold = work.save(replace(hold, fallback=None), None, SYSTEM)
        if found.server.size != before.size:
            hold = _tell_of_server(work, hold, "resized", before, found.server)
        if found.server.node_id != before.node_id:
            hold = _tell_of_server(work, hold, "transferred", before, found.server)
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
        if upgrade.in_line_since and followed != upgrade:
            followed = work.save(followed, None, SYSTEM)
        fulfil_if_grown(work, followed)
    elif upgrade.shortfall and has_grown(work, followed):
        work.save(replace(upgrade, shortfall=None), "changed", SYSTEM, resolved=upgrade.shortfall)
