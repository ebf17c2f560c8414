"""What kind of address an allocation has: who can reach it, and what Docker binds for it."""

from collections.abc import Collection
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

Network = IPv4Network | IPv6Network

# Wings publishes a port of 127.0.0.1 on its Docker bridge instead, where other servers reach it.
_LOOPBACK, _WINGS_BRIDGE = IPv4Address("127.0.0.1"), IPv4Address("172.18.0.1")
_PRIVATE = [
    ip_network(network)
    for network in ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
]


class AddressKind(NamedTuple):
    """The defaults describe text that is no IP address, which is taken for a public one."""

    parsed: IPv4Address | IPv6Address | None = None
    bound: IPv4Address | IPv6Address | None = None  # what Docker binds for it
    is_ipv6: bool = False
    is_wildcard: bool = False  # 0.0.0.0 or ::, which binds every address of its family
    is_internal: bool = False  # Only the machine itself, or its own link, can reach it.
    is_private: bool = False  # Players need a port forward to reach it.

    def overlaps(self, other: "AddressKind") -> bool:
        """Whether one port number can be bound on only one of the two at a time."""
        if self.bound is None or other.bound is None or self.is_ipv6 != other.is_ipv6:
            return False
        return self.is_wildcard or other.is_wildcard or self.bound == other.bound


@lru_cache(maxsize=8192)
def kind_of(ip: str) -> AddressKind:
    try:
        parsed = ip_address(ip.strip(" []"))
    except ValueError:
        return AddressKind()
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return AddressKind(
        parsed,
        _WINGS_BRIDGE if parsed == _LOOPBACK else parsed,
        is_ipv6=parsed.version == 6,
        is_wildcard=parsed.is_unspecified,
        is_internal=parsed.is_loopback or parsed.is_link_local or parsed == _WINGS_BRIDGE,
        is_private=any(parsed in network for network in _PRIVATE),
    )


def overlapping(ips: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each address, the others that it overlaps. A machine may have hundreds, and few do."""
    alike: dict[object, list[str]] = {}
    for ip in ips:
        alike.setdefault(kind_of(ip).bound, []).append(ip)
    wildcards = [ip for ip in ips if kind_of(ip).is_wildcard]
    found = {}
    for ip in ips:
        kind = kind_of(ip)
        candidates = ips if kind.is_wildcard else [*alike[kind.bound], *wildcards]
        found[ip] = tuple(o for o in candidates if o != ip and kind.overlaps(kind_of(o)))
    return found
