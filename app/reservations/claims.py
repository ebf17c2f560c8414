"""A claim: room on one node that is spoken for, and that no server in the mirror accounts for.

Claims are all that a location's view counts. A hold yields one. Anything else that must keep room
from buyers stores its own: a call that the gateway has sent the panel, a transfer, a planned move.

Several claims can be for one server, such as a hold and the call that is creating its server. They
then have the same `subject`, and overlap: on each node they take as much as the largest of them,
and all of their ports. So each can begin and end by itself, the sale is charged once throughout,
and ending one frees nothing that another still needs.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from app.inventory.rows import Server
from app.placement.node import Usage
from app.placement.policy import NodePolicy
from app.placement.ports import Allocation
from app.placement.sizes import NOTHING, Size
from app.values import external_key


def subject_of_server(server_id: int) -> str:
    """The subject of every claim that is for an existing server. A hold's is its own id."""
    return f"server_{server_id}"


def transfer_owner(server_id: int) -> str:
    """The owner of the claim that a server has on the node to which it is being transferred."""
    return f"transfer_{server_id}"


class PresentSize(NamedTuple):
    """What a server has in the mirror, and so is already charged for."""

    limits: Size
    last_memory: int = 0  # the limit that it had, if it now has none
    overhead_memory: int = 0

    @classmethod
    def of(cls, server: Server) -> "PresentSize":
        return cls(server.size, server.last_memory, server.overhead_memory)


class OpenCall(NamedTuple):
    """A write that the gateway has sent the panel, and whose outcome is not yet known."""

    creates: bool  # a server; or else it resizes one
    reservation_id: str | None
    external_id: str | None  # of the server that it creates
    awaited_until: datetime | None  # put off for as long as its sender waits for the answer
    settle_at: datetime  # when a read of the panel can tell, if no answer has

    @property
    def external_key(self) -> str | None:
        return external_key(self.external_id) if self.external_id else None

    def is_awaited(self, now: datetime) -> bool:
        return self.awaited_until is not None and now < self.awaited_until


class Claim(NamedTuple):
    owner: str  # a unique id, such as its reservation's
    location_id: str
    node_id: int
    size: Size | None = None  # the server's limits, in which 0 is unlimited; None for ports alone
    allocations: tuple[Allocation, ...] = ()
    dedicated_ip: str | None = None
    expires_at: datetime | None = None
    grows_from: PresentSize | None = None  # if its server is on this node: it takes the increase
    subject: str | None = None  # None stands for its owner
    server_id: int | None = None
    overhead_memory: int | None = None  # on top of its memory; None if that does not change
    call: OpenCall | None = None
    credit: Size = NOTHING  # the part of it for which other servers will have made room by then
    closes: bool = False  # its node to sales

    def usage(self, policy: NodePolicy) -> Usage:
        """What it takes, by itself, from a node that has this policy."""
        is_new_server = self.size is not None and self.grows_from is None
        charge = self.charge(policy)
        if self.credit != NOTHING:
            charge = charge.beyond(self.credit)
        return Usage(charge, self.allocations, self.dedicated_ip, int(is_new_server), self.closes)

    def charge(self, policy: NodePolicy) -> Size:
        if self.size is None:
            return NOTHING
        charge = policy.charge(self.size)
        if (server := self.grows_from) is None:
            return charge.plus(Size(self.overhead_memory)) if self.overhead_memory else charge
        present = policy.charge_server(server.limits, server.last_memory)
        if not self.size.memory:  # With no limit, it goes on being charged what it is now.
            charge = charge._replace(memory=max(charge.memory, present.memory))
        if self.overhead_memory is not None:
            charge = charge.plus(Size(memory=self.overhead_memory))
            present = present.plus(Size(memory=server.overhead_memory))
        return charge.beyond(present)


def larger(policy: NodePolicy, one: Size, other: Size) -> Size:
    """Of each pair of limits, the one that is charged more. That may be 0, which is unlimited."""
    limits = zip(one, other, policy.charge(one), policy.charge(other), strict=True)
    return Size(*(mine if charge >= theirs else yours for mine, yours, charge, theirs in limits))


def overlapping(claims: Sequence[Claim], policy: NodePolicy) -> list[Usage]:
    """What the claims for one subject take from one node together.

    Once one of them knows its server to be there, each takes only what that server does not.
    """
    if len(claims) < 2:
        return [claim.usage(policy) for claim in claims]
    server = min((claim.grows_from for claim in claims if claim.grows_from), default=None)
    usages = [each._replace(grows_from=each.grows_from or server).usage(policy) for each in claims]
    size = Size(*map(max, *(usage.size for usage in usages)))
    ports = tuple(dict.fromkeys(port for usage in usages for port in usage.allocations))
    dedicated_ips = {usage.dedicated_ip for usage in usages} - {None}
    return [
        Usage(size, ports, None, max(usage.servers for usage in usages)),
        *(Usage(NOTHING, (), ip, 0) for ip in dedicated_ips),
    ]
