"""The claim that a server has on the node to which it is being transferred."""

from collections.abc import Iterator
from contextlib import contextmanager

from app.inventory.rows import Server
from app.placement.sizes import Size
from app.reservations.claims import Claim, subject_of_server, transfer_owner
from app.reservations.location_view import LocationView
from app.reservations.unit_of_work import UnitOfWork


def transfer_claim(work: UnitOfWork, server: Server, view: LocationView, node_id: int) -> Claim:
    """It covers any larger size that the server has been promised, which would arrive with it."""
    policy = view.policy_for(node_id)
    promised = [hold.size for hold in work.prefetched.reservations_of(server.id) if hold.is_live]
    promised += [c.size for c in work.prefetched.calls() if c.server_id == server.id and c.size]
    sizes = policy.charge_server(server.size, server.last_memory), *map(policy.charge, promised)
    return Claim(
        transfer_owner(server.id),
        view.location.id,
        node_id,
        Size(*map(max, zip(*sizes, strict=True))),
        subject=subject_of_server(server.id),
        server_id=server.id,
        overhead_memory=server.overhead_memory or None,
    )


@contextmanager
def refitting_transfer(work: UnitOfWork, server_id: int | None) -> Iterator[None]:
    """After a block that may withdraw a larger size, cut the transfer's claim to what it needs."""
    claim = work.prefetched.claims.get(transfer_owner(server_id)) if server_id else None
    view = work.view(claim.location_id) if claim else None  # before the block changes anything
    yield
    if claim and view and (found := work.prefetched.server(server_id)):
        fitted = transfer_claim(work, found.server, view, claim.node_id)
        if fitted != work.prefetched.claims.get(claim.owner):
            work.put_claim(fitted)
