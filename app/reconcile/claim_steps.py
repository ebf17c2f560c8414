"""Steps that keep stored claims with the nodes, ports and servers that they are for."""

from app.inventory.rows import Server
from app.placement.ports import Allocation
from app.reconcile.reconciliation import Reconciliation
from app.reservations.call_outcomes import end_create, is_too_soon_to_end
from app.reservations.claims import Claim, PresentSize
from app.reservations.unit_of_work import UnitOfWork


def move_claims_with_nodes(work: UnitOfWork, read: Reconciliation) -> None:
    """Take claims along when their node changes location, or a port its address."""
    if not read.change.is_structural:
        return
    homes = {node.id: node.location_id for edit in read.change.nodes if (node := edit.after)}
    ports = {(p.node_id, p.id): Allocation(p.id, p.ip, p.port) for p in read.change.ports}
    for claim in list(work.prefetched.claims.values()):
        now = {old: ports.get((claim.node_id, old.id), old) for old in claim.allocations}
        followed = claim._replace(
            location_id=homes.get(claim.node_id) or claim.location_id,
            allocations=tuple(now.values()),
            dedicated_ip=next(
                (now[old].ip for old in now if old.ip == claim.dedicated_ip), claim.dedicated_ip
            ),
        )
        if followed != claim:
            work.put_claim(followed)


def link_calls_to_servers(work: UnitOfWork, read: Reconciliation) -> None:
    """Tell each call what the mirror has of its server, so that it claims only the rest.

    A create whose server vanishes claims its whole room again, since the panel may be about to
    refuse it, and the order then still needs that room.
    """
    for claim in work.prefetched.calls():
        assert claim.call is not None
        if server := read.server_of(claim):
            found = work.prefetched.server(server.id)
            assert found is not None, "the change has just written it"
            linked = _beside(claim, found.server, found.location_id)
        elif claim.call.creates and claim.server_id in read.gone_server_ids:
            linked = claim._replace(server_id=None, grows_from=None)
        elif claim.server_id in read.gone_server_ids:  # Its id may now be another server's.
            linked = claim._replace(server_id=None, size=None)
        else:
            continue
        if linked != claim:
            work.put_claim(linked)


def _beside(claim: Claim, server: Server, location_id: str | None) -> Claim:
    assert claim.call is not None
    if server.node_id != claim.node_id:
        if claim.call.creates:  # That is not its own, and may be gone by when the panel makes this.
            return claim._replace(server_id=server.id, grows_from=None)
        claim = claim._replace(
            location_id=location_id or claim.location_id,
            node_id=server.node_id,
            allocations=(),
            dedicated_ip=None,
        )
    return claim._replace(server_id=server.id, grows_from=PresentSize.of(server))


def end_creates_that_worked(work: UnitOfWork, read: Reconciliation) -> None:
    """A create whose answer nobody waits for any more is settled by the sight of its server."""
    for claim in work.prefetched.calls(lambda call: call.creates and not call.is_awaited(work.now)):
        if claim.server_id and not is_too_soon_to_end(work, claim):
            end_create(work, claim)
