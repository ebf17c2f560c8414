"""What provisioning needs of the gateway: a way to send a call, and to read its answer."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, Protocol, TypeVar

from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.reservations.commands.upgrade import ServerReference


class Route(NamedTuple):
    """What takes the place of an order's `deploy`."""

    allocations: Sequence[Allocation]  # the primary one first
    tags: Sequence[str] | None = None  # if there are none: `deploy` stays, with just these tags


class Answer(Protocol):
    """What came of a call to the panel."""

    @property
    def server(self) -> PanelServer | None: ...
    @property
    def is_not_found(self) -> bool: ...
    @property
    def blames_wings(self) -> bool: ...
    @property
    def refuses_a_port(self) -> bool: ...
    def refused_among(self, sent: Sequence[Allocation]) -> list[Allocation]: ...
    @property
    def look_up_in(self) -> timedelta | None:
        """When a read of the panel can tell what became of the call; None if this answer does."""


A = TypeVar("A", bound=Answer)
A_co = TypeVar("A_co", bound=Answer, covariant=True)


class Sender(Protocol[A_co]):
    """One caller's way to the panel. A failure to reach it is an answer, and never raises."""

    async def send(self, route: Route | None = None) -> A_co: ...

    async def look_up(self, server: ServerReference) -> A_co: ...
