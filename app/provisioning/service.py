"""The three steps of a create or a resize through the gateway: hold, send, conclude.

Room is held and committed first, the call is sent with no lock held, and then the hold is settled
by the panel's answer. An answer that settles nothing, such as a timeout, leaves the room held until
the sync has read the node (`sync/unresolved_calls.py`).
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Protocol, TypeVar

import structlog

from app.db.engine import Database
from app.errors import TryLater
from app.inventory.queries import LocatedServer, locate_servers
from app.keys.roles import GATEWAY
from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.placement.sizes import Size
from app.provisioning.create_server import ServerMayExist
from app.provisioning.dry_run import DryRun, dry_run
from app.provisioning.in_flight import AFTER_SILENCE, Conclude, Forwarded, Resize
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.targets import UnknownPort, command_for
from app.reconcile.gateway_replies import note_gone, note_ports_taken, note_server
from app.reservations.commands.upgrade import ServerReference, Upgrade, location_of
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer

NEW_PORT_SECONDS = 3

log = structlog.get_logger()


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
    @property
    def look_up_in(self) -> timedelta | None:
        """When a read of the panel can tell what became of the call; None if this answer does."""


A = TypeVar("A", bound=Answer)
A_co = TypeVar("A_co", bound=Answer, covariant=True)


class Sender(Protocol[A_co]):
    """One caller's way to the panel."""

    async def send(self, allocations: Sequence[Allocation] | None = None) -> A_co:
        """Send its call, with these ports in place of its `deploy` if any are given."""

    async def look_up(self, server: ServerReference) -> A_co: ...


class ProvisioningService:
    def __init__(
        self,
        database: Database,
        views: ViewCache,
        writer: Writer,
        read_panel: Callable[[], Awaitable[None]],
    ) -> None:
        self._database, self._views, self._writer = database, views, writer
        self._read_panel = read_panel

    async def create(self, order: CreateOrder, sender: Sender[A]) -> A:
        """Raises a `Refusal` only before anything has been sent."""
        forwarded = await self._hold(order, sender)
        ports = forwarded.hold.allocations if isinstance(order.where, Deployment) else None
        return await self._conclude(await sender.send(ports), forwarded)

    async def resize(self, server: PanelServer, order: ResizeOrder, sender: Sender[A]) -> A:
        forwarded = None
        if not order.only_shrinks(server.size, server.overhead_memory):
            await note_server(self._writer, server)
            if (found := await self.locate(server.id)) is None:  # deleted this moment
                raise ServerReference(server.id).not_found()
            forwarded = await self._writer.submit(_resize(found, order), [location_of(found)])
        return await self._conclude(await sender.send(), forwarded, resized_from=server.size)

    async def try_create(self, order: CreateOrder) -> DryRun:
        command = await command_for(self._database, self._views, order)
        return await dry_run(self._writer, command, command.target.location_ids)

    async def try_resize(self, found: LocatedServer, order: ResizeOrder) -> DryRun:
        if order.only_shrinks(found.server.size, found.server.overhead_memory):
            return DryRun()
        return await dry_run(self._writer, _resize(found, order), [location_of(found)])

    async def locate(self, server_id: int) -> LocatedServer | None:
        async with self._database.autocommit() as connection:
            return next(iter(await locate_servers(connection, [server_id], ())), None)

    async def _hold(self, order: CreateOrder, sender: Sender[Answer]) -> Forwarded:
        try:
            command = await command_for(self._database, self._views, order)
        except UnknownPort:  # It may be new: no poll shows ports.
            with suppress(TimeoutError, TryLater):
                async with asyncio.timeout(NEW_PORT_SECONDS):
                    await self._read_panel()
            command = await command_for(self._database, self._views, order)
        try:
            return await self._writer.submit(command, command.target.location_ids)
        except ServerMayExist as doubt:  # Billing systems delete and retry faster than polls see.
            answer = await sender.look_up(ServerReference(doubt.server_id, order.external_id))
            if answer.is_not_found and doubt.server_id:
                await note_gone(self._writer, doubt.server_id)
            elif answer.server:
                await note_server(self._writer, answer.server)
            command = replace(command, known_absent=answer.is_not_found)
            return await self._writer.submit(command, command.target.location_ids)

    async def _conclude(
        self, answer: A, forwarded: Forwarded | None, resized_from: Size | None = None
    ) -> A:
        ports, look_up_in = forwarded.hold.allocations if forwarded else (), answer.look_up_in
        with _left_to_the_next_read():
            if server := answer.server:
                await note_server(self._writer, server, resized_from=resized_from, ports=ports)
            if forwarded:
                if look_up_in is None and forwarded.was_in_doubt and not server:
                    look_up_in = AFTER_SILENCE  # The refusal may be because the first call worked.
                hold, earlier = forwarded.hold, forwarded.earlier
                deadline = earlier.expires_at if earlier else None
                ending = Conclude(hold, look_up_in, answer.blames_wings, deadline)
                await self._writer.submit(ending, [hold.location_id])
                if ports and answer.refuses_a_port:  # as when a customer has claimed it
                    await note_ports_taken(self._writer, hold.node_id, ports)
        return answer


def _resize(found: LocatedServer, order: ResizeOrder) -> Resize:
    server = ServerReference(found.server.id)
    return Resize(Upgrade(GATEWAY, server, order.size, overhead_memory=order.overhead_memory))


@contextmanager
def _left_to_the_next_read() -> Iterator[None]:
    """The panel has answered, and the caller must hear that whatever has become of the database."""
    try:
        yield
    except Exception as error:
        trace = None if isinstance(error, TryLater) else error
        log.warning("The gateway could not record a reply. The next read will.", exc_info=trace)
