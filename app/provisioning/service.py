"""The three steps of a create or a resize through the gateway: claim room, send, conclude.

Room is claimed and committed first, and the call is sent with no lock held. A create that fails for
its node's sake, and leaves no server, is placed and sent again. The last answer then ends the call.
One that settles nothing, such as a timeout, leaves the room claimed until the leader has read the
node (`sync/unresolved_calls.py`).
"""

import asyncio
import time
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import structlog

from app.db.engine import Database
from app.errors import Busy, InvalidState, Refusal, TryLater
from app.inventory.change import Port
from app.inventory.queries import LocatedServer, locate_servers
from app.panel.records import PanelServer
from app.provisioning.calls import Begun, CallUnderWay, EndCall, renew
from app.provisioning.create_server import CreateServer, ServerMayExist
from app.provisioning.dry_run import DryRun, dry_run
from app.provisioning.find_node import LacksPorts
from app.provisioning.named_ports import PortsTaken
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.sender import A, Answer, Route, Sender
from app.provisioning.targets import UnknownPort, create_command, resize_command
from app.reconcile.gateway_replies import Observation, PortsInDoubt, ServerGone, ServerSeen, note
from app.reservations.commands.upgrade import ServerReference, location_of
from app.reservations.refusal_counts import UNKNOWN_LOCATION
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Command, Writer

MOST_ATTEMPTS = 3
MOST_REREADS = 10  # nodes; for more, a full read takes fewer requests
# Seconds that a call waits for each of these.
REREAD_WAIT = 4.0
DUPLICATE_WAIT = 4.0  # long enough to tell whether the first one's sender has died
RESIZE_WAIT = 20.0  # for its turn; the panel may take 15 over the one before
RECORDING_WAIT = 1.0  # for the database, once the panel has answered; WHMCS allows five in all
RECHECK_SECONDS = 0.1

T = TypeVar("T")

log = structlog.get_logger()


class PanelReads(Protocol):
    """Each returns once a read that began after the call has been applied."""

    async def poll(self) -> None: ...
    async def full_read(self) -> None: ...


class ProvisioningService:
    def __init__(
        self, database: Database, views: ViewCache, writer: Writer, reads: PanelReads
    ) -> None:
        self._database, self._views, self._writer, self._reads = database, views, writer, reads
        self._awaited: set[str] = set()  # the owners of this process's calls
        self._recording: set[asyncio.Task[None]] = set()

    async def create(self, order: CreateOrder, sender: Sender[A]) -> A:
        """Have a server made. Raises a `Refusal` only before anything has been sent."""
        async with self._writer.refusals.counting(
            lambda: (self._place_of(order), order.size.memory)
        ):
            command, begun = await self._begin_create(order, sender)
        is_deployed = isinstance(order.where, Deployment)  # One that names its port is not moved.
        attempts_left = MOST_ATTEMPTS if is_deployed else 1
        while True:
            claim, attempts_left = begun.claim, attempts_left - 1
            route = Route(claim.allocations, begun.tags) if is_deployed else None
            with self._awaiting(begun):
                answer = await sender.send(route)
                ending, seen = (
                    EndCall(claim, answer.look_up_in, answer.blames_wings, begun.swap),
                    None,
                )
                if server := answer.server:
                    ending = replace(ending, made_server_id=server.id)
                    seen = ServerSeen(server, ports=claim.allocations)
                elif answer.blames_wings or answer.refuses_a_port:
                    with _left_to_the_next_read():
                        if await self._left_no_server(begun, answer, sender):
                            ending = replace(ending, look_up_in=None)
                            if attempts_left:
                                command, begun = await self._try_again(command, begun, answer)
                                continue
                await self._conclude(ending, seen)
                return answer

    async def resize(self, server: PanelServer, order: ResizeOrder, sender: Sender[A]) -> A:
        """Have a server's build changed. `server` is as the panel has just shown it."""
        found = await self._mirrored(server)
        command = await resize_command(self._database, found, order)
        try:
            begun = await self._in_turn(command, [location_of(found)], RESIZE_WAIT)
        except CallUnderWay as busy:
            raise InvalidState(busy.detail) from None
        with self._awaiting(begun):
            answer, claim, seen = await sender.send(), begun.claim, None
            if answer.server and claim.grows_from:
                before = claim.grows_from.limits
                seen = ServerSeen(answer.server, before, claim.allocations, order.changes_ports)
            await self._conclude(EndCall(claim, answer.look_up_in), seen)
            return answer

    async def try_create(self, order: CreateOrder) -> DryRun:
        command = await create_command(self._database, self._views, order)
        return await dry_run(self._writer, command, command.target.location_ids)

    async def try_resize(self, found: LocatedServer, order: ResizeOrder) -> DryRun:
        if not order.add_ports and order.only_shrinks(
            found.server.size, found.server.overhead_memory
        ):
            return DryRun()
        command = await resize_command(self._database, found, order)
        return await dry_run(self._writer, command, [location_of(found)])

    async def locate(self, server_id: int) -> LocatedServer | None:
        async with self._database.autocommit() as connection:
            return next(iter(await locate_servers(connection, [server_id], ())), None)

    async def reread_ports(self, node_ids: Collection[int] = ()) -> None:
        """Have these nodes, or all, read again, if the budget allows that within a few seconds."""
        with suppress(TimeoutError, TryLater):
            if few := 0 < len(node_ids) <= MOST_REREADS:
                await note(self._writer, PortsInDoubt(node_ids))
            async with asyncio.timeout(REREAD_WAIT):
                await (self._reads.poll() if few else self._reads.full_read())

    async def renew_calls(self) -> None:
        if self._awaited:
            await renew(self._database, self._awaited)

    async def close(self) -> None:
        """Wait for answers that have been passed on, and are still being recorded."""
        await asyncio.gather(*self._recording)

    def _place_of(self, order: CreateOrder) -> str:
        """The id of the first location that an order names, as far as that is known unread."""
        where = order.where
        named = [*where.locations, *where.tags] if isinstance(where, Deployment) else []
        return next(filter(None, map(self._views.guess, named)), UNKNOWN_LOCATION)

    async def _begin_create(
        self, order: CreateOrder, sender: Sender[Answer]
    ) -> tuple[CreateServer, Begun]:
        """Claim room. No poll shows ports, so they are read again before a refusal for them."""
        try:
            command = await create_command(self._database, self._views, order)
            return command, await self._claim(replace(command, is_final=False), sender)
        except (LacksPorts, PortsTaken) as refusal:
            if not refusal.node_ids and not isinstance(refusal, UnknownPort):
                raise
            await self.reread_ports(refusal.node_ids)
        command = await create_command(self._database, self._views, order)
        return command, await self._claim(command, sender)

    async def _claim(self, command: CreateServer, sender: Sender[Answer]) -> Begun:
        location_ids = command.target.location_ids
        try:
            return await self._writer.submit(command, location_ids)
        except ServerMayExist as doubt:  # Billing systems delete and retry faster than polls see.
            answer = await sender.look_up(
                ServerReference(doubt.server_id, command.order.external_id)
            )
            if answer.server:
                await note(self._writer, ServerSeen(answer.server))
            elif not answer.is_not_found:
                raise Busy("The panel did not say whether it has this order's server.") from None
            elif doubt.server_id:
                await note(self._writer, ServerGone(doubt.server_id))
        command = replace(command, known_absent=True)
        return await self._in_turn(command, location_ids, DUPLICATE_WAIT)

    async def _in_turn(self, command: Command[T], location_ids: Collection[str], wait: float) -> T:
        """Submit a command once no other call for its server is under way."""
        gives_up_at = time.monotonic() + wait
        while time.monotonic() < gives_up_at:
            with suppress(CallUnderWay):
                return await self._writer.submit(command, location_ids)
            await asyncio.sleep(RECHECK_SECONDS)
        return await self._writer.submit(command, location_ids)

    async def _left_no_server(self, begun: Begun, answer: Answer, sender: Sender[Answer]) -> bool:
        """Find out what a failed create has left, and put that in the mirror."""
        claim = begun.claim
        assert claim.call is not None
        if answer.refuses_a_port:  # as when a customer has claimed it
            refused = [Port(claim.node_id, *port, assigned=True) for port in claim.allocations]
            await note(self._writer, PortsInDoubt([claim.node_id], refused))
            return True
        external_id = claim.call.external_id
        if not external_id or "/" in external_id:  # The panel cannot look such a server up.
            await self._reads.poll()
            node = (await self._views.one(claim.location_id))[0].node(claim.node_id)
            return node is not None and node.mirrored.unreconciled_since is None
        found = await sender.look_up(ServerReference(external_id=external_id))
        if found.server:
            await note(self._writer, ServerSeen(found.server, ports=claim.allocations))
        elif found.is_not_found:  # A poll may have seen it before the panel deleted it.
            async with self._database.autocommit() as connection:
                mirrored = await locate_servers(connection, (), [claim.call.external_key or ""])
            for each in mirrored:
                await note(self._writer, ServerGone(each.server.id, claim.allocations))
        return found.is_not_found

    async def _try_again(
        self, command: CreateServer, failed: Begun, answer: Answer
    ) -> tuple[CreateServer, Begun]:
        """End a failed attempt and begin the next in one commit, or refuse and change nothing."""
        avoid = command.avoid | {failed.claim.node_id} if answer.blames_wings else command.avoid
        command = replace(command, instead_of=failed.claim, avoid=avoid, known_absent=True)
        return command, await self._writer.submit(command, command.target.location_ids)

    async def _mirrored(self, server: PanelServer) -> LocatedServer:
        found = await self.locate(server.id)
        if found is None or (found.server.size, found.server.node_id) != (server.size, server.node):
            await note(self._writer, ServerSeen(server))
            found = await self.locate(server.id)
        if found is None:  # deleted this moment
            raise ServerReference(server.id).not_found()
        return found

    @contextmanager
    def _awaiting(self, begun: Begun) -> Iterator[None]:
        self._awaited.add(begun.claim.owner)
        try:
            yield
        finally:
            self._awaited.discard(begun.claim.owner)

    async def _conclude(self, ending: EndCall, seen: Observation | None) -> None:
        """Record the answer. If the database is slow, that goes on after the caller has heard."""
        location_ids = [ending.claim.location_id]
        recording = (
            note(self._writer, seen, ending, location_ids)
            if seen
            else self._writer.submit(ending, location_ids)
        )
        task = asyncio.create_task(_recorded(recording))
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)
        await asyncio.wait([task], timeout=RECORDING_WAIT)


async def _recorded(recording: Coroutine[Any, Any, None]) -> None:
    with _left_to_the_next_read():
        await recording


@contextmanager
def _left_to_the_next_read() -> Iterator[None]:
    """The panel has answered, and the caller must hear that whatever happens to Roost's work."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TryLater) or not isinstance(error, Refusal):
            trace = None if isinstance(error, TryLater) else error
            log.warning("The gateway could not record a reply. The next read will.", exc_info=trace)
