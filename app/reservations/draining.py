"""Closing one node to new sales, or opening it again, as an edit of the policy."""

from dataclasses import replace

from app.errors import NodeNotFound
from app.policy.replacement import with_drain
from app.policy.store import StoredPolicy
from app.reservations.books import Books
from app.reservations.mirroring import mirror_transaction
from app.reservations.policy_change import policy_to_edit, put_in_force
from app.reservations.view import LocationView


async def set_drain(
    books: Books, view: LocationView, node_id: int, *, drain: bool, actor: str, version: int
) -> None:
    """Edit this version of the policy. A drain made here outlasts policies that do not end it."""
    location = view.location
    if view.node(node_id) is None:
        raise NodeNotFound(f"There is no node {node_id} in {location.name}.")
    async with mirror_transaction(books) as transaction:
        current = await policy_to_edit(transaction.connection, {version})
        document = with_drain(current.document, node_id, drain=None)
        inherited = replace(current, document=document).policy
        if drain or inherited.for_node(node_id, location.id, location.name).drain:
            document = with_drain(current.document, node_id, drain=drain)
        others = set(current.bindings.dashboard_drains) - {node_id}
        drains = sorted({*others, node_id} if drain else others)
        bindings = current.bindings.model_copy(update={"dashboard_drains": drains})
        edited = StoredPolicy(current.version + 1, document, bindings)
        await put_in_force(transaction, edited, after=current, actor=actor)
