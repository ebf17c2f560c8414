"""Which of a node's ports Roost may choose.

The panel accepts any address and port as an allocation, and never asks the machine. A server that
gets one which Docker cannot bind does not start, and one on an internal address cannot be reached.
Such ports are barred here, once for each state of a node, so that every count and every choice
leaves them out.

Where two addresses overlap, as 0.0.0.0 does with each IPv4 address, a port number that both list
is sold on only one side. The specific addresses get it, since each of them can sell it once. So no
two ports that are for sale can clash, and they can be counted by adding them up.
"""

from collections.abc import Collection
from dataclasses import replace

from app.placement.addresses import kind_of, overlapping
from app.placement.policy import NodePolicy
from app.placement.port_exclusions import is_excluded
from app.placement.ports import Address, PortPool, bits_of, covered_by, union


def sellable_ports(pool: PortPool, wings_ports: Collection[int], policy: NodePolicy) -> PortPool:
    """Return the pool with the ports barred that would not work, or that the policy excludes."""
    addresses = {address.ip: address for address in pool.addresses}
    kinds = {ip: kind_of(ip) for ip in addresses}
    has_outside = any(
        each.allocation_ids and not kinds[each.ip].is_internal for each in pool.addresses
    )
    wings, excluded = bits_of(wings_ports), covered_by(policy.exclude_ports)
    overlaps = overlapping(addresses)

    limited: dict[str, Address] = {}
    for ip in sorted(addresses, key=lambda ip: kinds[ip].is_wildcard):
        address, kind, others = addresses[ip], kinds[ip], overlaps[ip]
        unbindable = address.unassigned & union([wings, *(addresses[o].assigned for o in others)])
        sold_elsewhere = union(limited[other].free for other in others if other in limited)
        barred = address.unassigned & (unbindable | excluded | sold_elsewhere)
        if (kind.is_internal and has_outside) or is_excluded(ip, policy.exclude_ips):
            barred = address.unassigned
        terms = address.terms._replace(
            barred=barred,
            unbindable=unbindable,
            overlaps=others,
            spans_others=kind.is_wildcard and any(not kinds[o].is_internal for o in others),
        )
        limited[ip] = address if terms == address.terms else replace(address, terms=terms)
    return PortPool(map(limited.__getitem__, addresses))
