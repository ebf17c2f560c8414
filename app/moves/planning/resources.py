"""A fleet as numbers that add up: what a node has free, and what a mover needs and frees.

Everything that can run out is a resource. Besides memory, CPU and disk, these are a node's places
under `max_servers`; its ports; how many requests for particular ports it could serve; and its one
place under each strict `separate` rule. Particular ports do not really add up, so their figures err
towards "it fits". No plan is ruled out by them wrongly, and a rehearsal has the last word.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from app.moves.planning.layout import Layout, Mover
from app.placement.node import Node
from app.placement.port_counting import PortCounter
from app.placement.ports import Address, PortRequest
from app.placement.rules import RuleKind
from app.placement.sizes import RESOURCES, Size


class Resource(NamedTuple):
    name: str  # as in `limited_by`
    of: PortRequest | str | None = None  # which request, or which rule


Amounts = dict[Resource, float]

SIZES = tuple(map(Resource, RESOURCES))
PLACES, PORTS = Resource("max_servers"), Resource("ports")


def amounts_of(size: Size) -> Amounts:
    return {resource: amount for resource, amount in zip(SIZES, size, strict=True) if amount}


class Resources:
    def __init__(self, layout: Layout, movers: Iterable[Mover]) -> None:
        self._layout = layout
        self._rules: dict[str | None, list[Resource]] = {}
        self._taken: Counter[tuple[int, Resource]] = Counter()
        requests = set()
        for mover in movers:
            requests.add(mover.request.ports)
            if mover.member:
                rules = layout.book.rules_on([mover.member], RuleKind.SEPARATE)
                places = [Resource("rules", rule.id) for rule in rules if rule.strict]
                self._rules[mover.member] = places
                self._taken.update((mover.node_id, place) for place in places)
        self._particular = [request for request in requests if not request.takes_any]

    def free(self, node: Node, resource: Resource) -> float:
        """Below zero on a node that is over its limit, and infinite where there is none."""
        if resource.name in RESOURCES:
            limit = getattr(node.limit, resource.name)
            used = getattr(node.committed, resource.name) + getattr(node.kept, resource.name)
            return math.inf if limit is None else float(limit - used)
        if resource == PLACES:
            most = node.policy.max_servers
            return math.inf if most is None else most - node.mirrored.server_count - node.hold_count
        if resource == PORTS:
            return node.ports.free_count
        if isinstance(resource.of, PortRequest):
            return PortCounter(resource.of).most(node.ports)
        return 1 - self._taken[node.id, resource]

    def needs(self, mover: Mover, node: Node) -> Amounts:
        ports = mover.request.ports
        needs = self._common(mover, mover.charge(node), ports.count)
        if not ports.takes_any:
            needs[Resource("ports", ports)] = 1
        return needs

    def frees(self, mover: Mover) -> Amounts:
        """What its own node gains when it has left."""
        if mover.limits is None:
            return {}
        node = self._layout.node(mover.node_id)
        frees = self._common(mover, mover.charge(node, mover.limits), len(mover.allocations))
        alone = mover.request.ports.dedicated_ip
        own = Counter(allocation.ip for allocation in mover.allocations)
        for address in node.ports.addresses if alone or self._particular else ():
            if count := own[address.ip]:
                if alone:  # The rest of its IP comes free with it.
                    frees[PORTS] += address.unassigned.bit_count()
                for request in self._particular:
                    sets = Resource("ports", request)
                    frees[sets] = frees.get(sets, 0) + _sets_freed(address, count, request, alone)
        return frees

    def _common(self, mover: Mover, charge: Size, ports: int) -> Amounts:
        amounts = amounts_of(charge) | dict.fromkeys(
            [PLACES, *self._rules.get(mover.member, ())], 1
        )
        return amounts | {PORTS: ports} if ports else amounts


def _sets_freed(address: Address, ports: int, request: PortRequest, alone: bool) -> float:
    """No less than what freeing so many ports of an IP adds to the requests that it can serve."""
    sets = (
        (address.assigned | address.unassigned) & request.acceptable
    ).bit_count() // request.count
    if request.dedicated_ip:  # Its share of the IP, which is of use once all have left.
        return min(sets, ports / max(address.assigned.bit_count(), ports))
    if alone:
        return sets
    return min(sets, ports if request.adjacent else math.ceil(ports / request.count))
