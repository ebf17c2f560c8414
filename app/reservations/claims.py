"""A claim: room on one node that is spoken for, and that no server in the mirror accounts for.

It is all that a location's view counts. A reservation yields one, and anything else that must keep
room from buyers can make its own.
"""

from datetime import datetime
from typing import NamedTuple

from app.inventory.rows import Server
from app.placement.node import Usage
from app.placement.policy import NodePolicy
from app.placement.ports import Allocation
from app.placement.sizes import NOTHING, Size


class PresentSize(NamedTuple):
    """What a server that is to grow has now, and so is already charged for."""

    limits: Size
    last_memory: int = 0  # the limit that it had, if it now has none
    overhead_memory: int = 0

    @classmethod
    def of(cls, server: Server) -> "PresentSize":
        return cls(server.size, server.last_memory, server.overhead_memory)


class Claim(NamedTuple):
    owner: str  # a unique id, such as its reservation's
    location_id: str
    node_id: int
    size: Size | None = None  # the server's limits, in which 0 is unlimited; None for ports alone
    allocations: tuple[Allocation, ...] = ()
    dedicated_ip: str | None = None
    expires_at: datetime | None = None
    grows_from: PresentSize | None = None  # for a resize, which takes only the increase
    overhead_memory: int | None = None  # for a resize that changes it

    def usage(self, policy: NodePolicy) -> Usage:
        """What it takes from a node that has this policy."""
        is_new_server = self.size is not None and self.grows_from is None
        return Usage(self.charge(policy), self.allocations, self.dedicated_ip, int(is_new_server))

    def charge(self, policy: NodePolicy) -> Size:
        if self.size is None:
            return NOTHING
        charge = policy.charge(self.size)
        if (server := self.grows_from) is None:
            return charge
        present = policy.charge_server(server.limits, server.last_memory)
        if not self.size.memory:  # With no limit, it goes on being charged what it is now.
            charge = charge._replace(memory=max(charge.memory, present.memory))
        if self.overhead_memory is not None:
            charge = charge.plus(Size(memory=self.overhead_memory))
            present = present.plus(Size(memory=server.overhead_memory))
        return charge.beyond(present)
