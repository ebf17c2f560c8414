"""Keeping the policy and the rules with their locations and nodes while the panel changes."""

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from app.inventory.change import MirrorChange
from app.inventory.locations import namings
from app.inventory.rows import read_nodes
from app.policy.bindings import (
    by_spelling,
    follow_locations,
    follow_nodes,
    renamed_tags,
    replaced_nodes,
)
from app.policy.rules import rebind_rules
from app.policy.store import current_policy, save_bindings

log = structlog.get_logger()


async def follow_panel(connection: AsyncConnection, change: MirrorChange) -> bool:
    """Bring the bindings up to date with a change that is about to be written.

    Returns whether some node may now get other tables of the policy than it did.
    """
    identities = [edit for edit in change.nodes if edit.departed or edit.arrived]
    if not identities and not change.locations:
        return False
    await rebind_rules(connection, identities)
    stored = await current_policy(connection)
    policy, old = stored.policy, stored.bindings
    nodes, locations = follow_nodes(old.nodes, policy.nodes, identities), old.locations
    if change.locations and policy.locations:
        before = await namings(connection)
        after = before | change.locations
        retagged = renamed_tags(before, (await read_nodes(connection)).values(), change.nodes)
        known = {*by_spelling(before), *by_spelling(after)}
        locations = {
            key: ids
            for key in policy.locations
            if key in locations or key.casefold() in known
            if (ids := follow_locations(key, locations.get(key, ()), before, after, retagged))
        }
    if (new := old.model_copy(update={"nodes": nodes, "locations": locations})) != old:
        await save_bindings(connection, stored.version, new)
    was_replaced, replaced = replaced_nodes(old.nodes), replaced_nodes(nodes)
    for node_id in sorted(replaced - was_replaced):
        log.warning("Another node has this id now, so its table is not used.", node_id=node_id)
    return locations != old.locations or replaced != was_replaced
