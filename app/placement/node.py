"""One node's arithmetic: its limits, what is taken, and what is left."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from app.placement.health import Health
from app.placement.policy import NodePolicy
from app.placement.port_limits import sellable_ports
from app.placement.ports import Allocation, PortPool
from app.placement.request import PlacementRequest, label_set
from app.placement.sizes import NOTHING, RESOURCES, Limits, Size, total
from app.placement.unsellable import Unsellable

UNCHECKED_OVERALLOCATE = -1
PIN_PREFIX = "node:"  # of a label that names one node by its id
LARGEST_LIMIT = 2**53  # keeps a fleet's sums exact in NumPy and in JavaScript


@dataclass(frozen=True, slots=True)
class MirroredNode:
    """A node as the panel shows it, before any policy or hold."""

    id: int
    name: str
    fqdn: str
    public: bool
    maintenance_mode: bool
    size: Limits
    overallocate: Size
    ports: PortPool
    server_count: int = 0
    server_sum: Size = NOTHING
    unlimited_servers: Size = NOTHING  # how many servers have a limit of 0, for each resource
    polled_sum: Size | None = None  # the panel's own sums, while they differ from `server_sum`
    unreconciled_since: datetime | None = None
    problem: str | None = None
    tags: tuple[str, ...] = ()
    eggs: frozenset[int] = frozenset()
    health: Health = field(default_factory=Health)
    overhead_memory: int = 0  # that its servers have on top of their limits
    lifted_limits: tuple[int, ...] = ()  # the last memory limits of servers that now have none
    gap: Size = NOTHING  # by which the panel's sums lastingly exceed `server_sum`; may be negative
    warnings: tuple[str, ...] = ()
    wings_ports: tuple[int, ...] = ()  # that Wings itself listens on, at every address
    # Pterodactyl 2's node tags: each reservation's id by its slug, and the eggs that it accepts.
    reserved_for: Mapping[str, int] = field(default_factory=dict)
    egg_ids: frozenset[int] | None = None  # None: any

    @property
    def has_node_tags(self) -> bool:
        return bool(self.reserved_for) or self.egg_ids is not None

    def accepts(self, egg: int | None) -> bool:
        return egg is None or self.egg_ids is None or egg in self.egg_ids

    @property
    def unexplained(self) -> Size:
        """What the panel's sums have grown by since the node was last read."""
        if self.polled_sum is None:
            return NOTHING
        return self.polled_sum.beyond(self.server_sum.plus(self.gap))


class Usage(NamedTuple):
    """What one hold takes from its node."""

    size: Size
    allocations: tuple[Allocation, ...] = ()
    dedicated_ip: str | None = None
    servers: int = 1  # towards `max_servers`
    closes: bool = False  # whether nothing else is sold on the node meanwhile


CLOSURE = Usage(NOTHING, servers=0, closes=True)


class Node(NamedTuple):
    """A tuple, because each hold makes a new one."""

    mirrored: MirroredNode
    policy: NodePolicy
    size: Limits
    limit: Limits
    allocated: Size
    ports: PortPool
    labels: frozenset[str]
    only_for: frozenset[str]
    health: Health
    reserved: Size = NOTHING
    hold_count: int = 0
    stale: bool = False
    closures: int = 0  # how many claims close it to sales
    kept: Size = NOTHING  # for upgrades, and so not `available`

    @classmethod
    def of(cls, mirrored: MirroredNode, policy: NodePolicy) -> "Node":
        size = mirrored.size
        if policy.cpu_threads:
            size = size._replace(cpu=policy.cpu_threads * 100)
        limit = Limits(*(_limit(name, size, mirrored.overallocate, policy) for name in RESOURCES))
        return cls(
            mirrored,
            policy,
            size,
            limit,
            _allocated(mirrored, policy),
            sellable_ports(mirrored.ports, mirrored.wings_ports, policy),
            # A node that is only for a label has it, or no request could ever land there.
            labels=label_set(mirrored.tags, mirrored.reserved_for, policy.labels, policy.only_for),
            only_for=label_set(policy.only_for),
            health=mirrored.health,
            kept=Size(*(getattr(policy.keep_for_upgrades, name) for name in RESOURCES)),
        )

    @property
    def id(self) -> int:
        return self.mirrored.id

    @property
    def reasons(self) -> list[Unsellable]:
        """Why nothing new is sold here; empty for a sellable node."""
        checks = {
            Unsellable.PRIVATE: not (self.mirrored.public or self.policy.sell_private),
            Unsellable.MAINTENANCE: self.mirrored.maintenance_mode,
            Unsellable.DRAINED: self.policy.drain,
            Unsellable.DOWN: self.health.is_down,
            Unsellable.EMPTYING: self.closures > 0,
            Unsellable.UNREADABLE: self.mirrored.problem is not None,
            Unsellable.STALE: self.stale,
        }
        return [reason for reason, applies in checks.items() if applies]

    @property
    def sellable(self) -> bool:
        return not self.reasons

    @property
    def trusted(self) -> bool:
        """Whether its figures are good enough to promise anything on."""
        return self.mirrored.problem is None and not self.stale

    @property
    def host_reserve(self) -> Size:
        """What the policy keeps back for the host, of the resources whose size is known."""
        sizes = zip(RESOURCES, self.size, strict=True)
        return Size(
            *(
                min(size, _host_reserve(name, size, self.policy)) if size else 0
                for name, size in sizes
            )
        )

    @property
    def committed(self) -> Size:
        return self.allocated.plus(self.reserved)

    @property
    def available(self) -> Limits:
        pairs = zip(self.limit, self.committed.plus(self.kept), strict=True)
        return Limits(*(None if limit is None else max(0, limit - used) for limit, used in pairs))

    @property
    def for_upgrades(self) -> "Node":
        """This node as an upgrade sees it: what is kept for upgrades is available."""
        return self._replace(kept=NOTHING)

    @property
    def free_slots(self) -> float:
        if self.policy.max_servers is None:
            return math.inf
        return max(0, self.policy.max_servers - self.mirrored.server_count - self.hold_count)

    def differs_only_in_holds(self, other: "Node") -> bool:
        return (
            self.mirrored is other.mirrored
            and self.policy is other.policy
            and self.health is other.health
            and self.stale == other.stale
            and self.closures == other.closures
        )

    def suits(self, labels: frozenset[str]) -> bool:
        return self.only_for <= labels <= self.labels or not any(self.label_gaps(labels))

    def label_gaps(self, labels: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
        """Return the labels that this node lacks, and those of `only_for` that were not asked for.

        The label `node:7` pins a request to node 7, and needs no `only_for` label beside it.
        """
        if (pin := f"{PIN_PREFIX}{self.id}") in labels:
            return labels - self.labels - {pin}, frozenset()
        return labels - self.labels, self.only_for - labels

    def tags_allow(self, request: PlacementRequest) -> bool:
        """Whether Pterodactyl 2 would deploy the request here, taking its labels for its tags."""
        tagged = self.mirrored
        is_open = not tagged.reserved_for or label_set(tagged.reserved_for) <= request.labels
        return is_open and tagged.accepts(request.egg)

    def usage(self, request: PlacementRequest, ports: tuple[Allocation, ...]) -> Usage:
        return Usage(self.policy.charge(request.size), ports, request.ports.dedicated_ip_of(ports))

    def short_of(self, charge: Size) -> list[str]:
        """The resources that cannot cover this charge. Empty means that it fits."""
        amounts = zip(RESOURCES, charge, self.available, strict=True)
        return [name for name, need, left in amounts if left is not None and need > left]

    def overfull_in(self, charge: Size) -> bool:
        """Whether the node is past its limit in a resource that this charge draws on.

        Polled sums are left out: they may be this very hold's server, not yet matched to it.
        """
        explained = self.committed.beyond(self.mirrored.unexplained)
        amounts = zip(charge, explained, self.limit, strict=True)
        return any(need and limit is not None and used > limit for need, used, limit in amounts)

    def holding(self, usage: Usage) -> "Node":
        ports = self.ports.holding(usage.allocations, usage.dedicated_ip)
        reserved, count = self.reserved.plus(usage.size), self.hold_count + usage.servers
        closures = self.closures + usage.closes
        return self._replace(reserved=reserved, hold_count=count, ports=ports, closures=closures)

    def with_claims_of(self, earlier: "Node") -> "Node | None":
        """This node, counting all that an earlier state of it did. None if its addresses differ."""
        if (ports := self.ports.with_holds_of(earlier.ports)) is None:
            return None
        reserved, count, closures = earlier.reserved, earlier.hold_count, earlier.closures
        return self._replace(reserved=reserved, hold_count=count, ports=ports, closures=closures)

    def releasing(self, usage: Usage) -> "Node":
        ports = self.ports.releasing(usage.allocations, usage.dedicated_ip)
        reserved, count = self.reserved.beyond(usage.size), self.hold_count - usage.servers
        closures = self.closures - usage.closes
        return self._replace(reserved=reserved, hold_count=count, ports=ports, closures=closures)


def _limit(resource: str, sizes: Limits, overallocates: Size, policy: NodePolicy) -> int | None:
    size: int | None = getattr(sizes, resource)
    overallocate: int | None = getattr(policy, f"{resource}_overallocate")
    if overallocate is None:
        overallocate = int(getattr(overallocates, resource))
    if size is None or overallocate == UNCHECKED_OVERALLOCATE:
        return None
    for_sale = max(0, size - _host_reserve(resource, size, policy))
    return min(for_sale * (100 + overallocate) // 100, LARGEST_LIMIT)


def _host_reserve(resource: str, size: int, policy: NodePolicy) -> int:
    kept = getattr(policy.reserve, resource)
    if kept != "auto":
        return int(kept)
    automatic = Size(memory=max(2048, size // 10), cpu=200, disk=20480)
    if policy.infrastructure:
        automatic = automatic.plus(Size(memory=4096, cpu=200))
    return int(getattr(automatic, resource))


def _allocated(mirrored: MirroredNode, policy: NodePolicy) -> Size:
    """Wherever the panel's sums and its servers disagree, the larger figure is the safe one."""
    each = policy.charge(NOTHING)
    unlimited = Size(*map(operator.mul, mirrored.unlimited_servers, each))
    lifted = sum(max(0, last - each.memory) for last in mirrored.lifted_limits)
    unlisted = mirrored.gap.beyond(NOTHING).plus(mirrored.unexplained)
    extra = Size(memory=lifted + mirrored.overhead_memory)
    return total([mirrored.server_sum, unlisted, unlimited, extra])
