"""Adding up the ports of many nodes, so that one which they share counts once."""

from collections import defaultdict
from collections.abc import Mapping

from app.placement.ports import Address, PortPool, union

Key = tuple[str, int]  # an IP, and the lowest id of the nodes that list it


def count_free(pools: Mapping[int, PortPool]) -> int:
    """Count the free ports of these nodes, which are given by id."""
    plain, overlapping = _split(pools)
    free: dict[Key, int] = defaultdict(int)
    covered = {}  # for each wildcard, the addresses that it overlaps
    for node_id, pool in overlapping.items():
        keys = {address.ip: _key(node_id, address) for address in pool.addresses}
        for address in pool.addresses:
            free[keys[address.ip]] |= address.free
            if address.terms.spans_others:
                covered[keys[address.ip]] = [keys[ip] for ip in address.terms.overlaps]
    for wildcard, others in covered.items():
        free[wildcard] &= ~union(free[other] for other in others)
    return sum(pool.free_count for pool in plain) + sum(map(int.bit_count, free.values()))


def count_sellable(pools: Mapping[int, PortPool]) -> int:
    """Count the ports of these nodes that are in use or could be sold."""
    plain, overlapping = _split(pools)
    listed: dict[Key, int] = defaultdict(int)
    for node_id, pool in overlapping.items():
        for address in pool.addresses:
            listed[_key(node_id, address)] |= address.sellable
    return sum(pool.sellable_count for pool in plain) + sum(map(int.bit_count, listed.values()))


def _split(pools: Mapping[int, PortPool]) -> tuple[list[PortPool], dict[int, PortPool]]:
    """Set apart the few pools that list a port which is also on another node or address."""
    overlapping = {
        node_id: pool
        for node_id, pool in pools.items()
        for address in pool.addresses
        if address.twins or address.terms.spans_others
    }
    return [pool for node_id, pool in pools.items() if node_id not in overlapping], overlapping


def _key(node_id: int, address: Address) -> Key:
    return address.ip, min([node_id, *(address.twins or ())])
