"""Whether an address is among a policy's `exclude_ips`, without trying each of them.

The list may have 1,000 networks, and is asked about every address of every node while the
locations are locked.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

from app.placement.addresses import Network, kind_of


def is_excluded(ip: str, networks: tuple[Network, ...]) -> bool:
    if not networks or (address := kind_of(ip).parsed) is None:
        return False
    return any(
        version == address.version and int(address) & mask in starts
        for (version, mask), starts in _starts_by_mask(_Same(id(networks), networks)).items()
    )


@dataclass(frozen=True, slots=True)
class _Same:
    """A list by its identity. Nodes share theirs, and hashing it would cost as much as a search."""

    identity: int
    networks: tuple[Network, ...] = field(compare=False)  # kept, so that no other gets its identity


@lru_cache(maxsize=16)
def _starts_by_mask(listed: _Same) -> dict[tuple[int, int], set[int]]:
    """The networks' first addresses, by their IP version and mask."""
    starts: dict[tuple[int, int], set[int]] = defaultdict(set)
    for network in listed.networks:
        starts[network.version, int(network.netmask)].add(int(network.network_address))
    return starts
