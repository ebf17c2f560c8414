"""The three steps of a create or a resize through the gateway: claim room, send, conclude.

Room is claimed and committed first, and the call is sent with no lock held. A create that fails for
its node's sake, and leaves no server, is placed and sent again. The last answer then ends the call.
One that settles nothing, such as a timeout, leaves the room claimed until the leader has read the
node (`sync/unresolved_calls.py`).
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from app.db.engine import Database
from app.errors import InvalidState, Refusal
from app.inventory.queries import LocatedServer
from app.panel.records import PanelServer
from app.provisioning.calls import Begun, CallUnderWay, EndCall
from app.provisioning.create_server import CreateServer, ServerMayExist
from app.provisioning.dry_run import DryRun, dry_run
from app.provisioning.find_node import LacksPorts
from app.provisioning.look_ups import LookUps, PanelReads
from app.provisioning.named_ports import PortsTaken
from app.provisioning.open_calls import OpenCalls, log_unrecorded
from app.provisioning.orders import CreateOrder, Deployment, ResizeOrder
from app.provisioning.sender import A, Answer, Route, Sender
from app.provisioning.targets import UnknownPort, create_command, resize_command
from app.reconcile.gateway_replies import ServerSeen
from app.reservations.claims import Claim
from app.reservations.commands.upgrade import ServerReference, location_of
from app.reservations.refusal_counts import UNKNOWN_LOCATION
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Command, Writer

MOST_ATTEMPTS = 3
# Seconds that a call waits for an earlier one for the same server.
DUPLICATE_WAIT = 4.0  # long enough to tell whether the first one's sender has died
RESIZE_WAIT = 20.0  # The panel may take 15 over the one before.
RECHECK_SECONDS = 0.1

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Outcome(Generic[A]):
    answer: A  # the panel's last
    stopped_by: Refusal | None = None  # what kept a failed create from being tried again


class ProvisioningService:
    def __init__(
        self, database: Database, views: ViewCache, writer: Writer, reads: PanelReads
    ) -> None:
        self._database, self._views, self._writer = database, views, writer
        self.look_ups = LookUps(database, views, writer, reads)
        self.open_calls = OpenCalls(database, writer)

    async def create(self, order: CreateOrder, sender: Sender[A]) -> Outcome[A]:
        """Have a server made. Raises a `Refusal` only before anything has been sent."""
        async with self._writer.refusals.counting(
            lambda: (self._place_of(order), order.size.memory)
        ):
            command, begun = await self._begin_create(order, sender)
        is_deployed = isinstance(order.where, Deployment)  # One that names its port is not moved.
        attempts_left = MOST_ATTEMPTS if is_deployed else 1
        while True:
            claim, attempts_left = begun.claim, attempts_left - 1
            with self.open_calls.awaiting(claim):
                route = Route(claim.allocations, begun.tags) if is_deployed else None
                answer = await sender.send(route)
                if server := answer.server:
                    seen = ServerSeen(server, ports=claim.allocations)
                    await self.open_calls.conclude(EndCall(claim, server_id=server.id), seen)
                    return Outcome(answer)
                ending = EndCall(claim, answer.look_up_in, answer.blames_wings, begun.swap)
                stopped_by = None
                try:
                    if await self._could_go_elsewhere(claim, answer, sender):
                        ending = replace(ending, look_up_in=None)
                        if attempts_left:
                            command, begun = await self._try_again(command, claim, answer)
                            continue
                except Exception as error:  # The caller must still hear the panel's answer.
                    log_unrecorded(error)
                    stopped_by = error if isinstance(error, Refusal) else None
                await self.open_calls.conclude(ending)
                return Outcome(answer, stopped_by)

    async def resize(self, server: PanelServer, order: ResizeOrder, sender: Sender[A]) -> A:
        """Have a server's build changed. `server` is as the panel has just shown it."""
        found = await self.look_ups.up_to_date(server, sender)
        command = await resize_command(self._database, found, order)
        try:
            claim = (await self._in_turn(command, [location_of(found)], RESIZE_WAIT)).claim
        except CallUnderWay as busy:
            raise InvalidState(busy.detail) from None
        with self.open_calls.awaiting(claim):
            answer = await sender.send()
            if answer.server and claim.grows_from:
                before = claim.grows_from.limits
                seen = ServerSeen(answer.server, before, claim.allocations, order.changes_ports)
                await self.open_calls.conclude(EndCall(claim, server_id=server.id), seen)
            else:
                await self.open_calls.conclude(EndCall(claim, answer.look_up_in))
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
            await self.look_ups.reread_ports(refusal.node_ids)
        command = await create_command(self._database, self._views, order)
        return command, await self._claim(command, sender)

    async def _claim(self, command: CreateServer, sender: Sender[Answer]) -> Begun:
        location_ids = command.target.location_ids
        try:
            return await self._writer.submit(command, location_ids)
        except ServerMayExist as doubt:
            doubtful = ServerReference(doubt.server_id, command.order.external_id)
        await self.look_ups.settle(doubtful, sender)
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

    async def _could_go_elsewhere(
        self, failed: Claim, answer: Answer, sender: Sender[Answer]
    ) -> bool:
        """Whether a create failed for its node's or its ports' sake, and its outcome is known."""
        if answer.refuses_a_port:
            await self.look_ups.note_taken(failed.node_id, answer.refused_among(failed.allocations))
            return True
        return answer.blames_wings and await self.look_ups.shows_what_was_left(failed, sender)

    async def _try_again(
        self, command: CreateServer, failed: Claim, answer: Answer
    ) -> tuple[CreateServer, Begun]:
        """End a failed attempt and begin the next in one commit, or refuse and change nothing."""
        avoid = command.avoid | {failed.node_id} if answer.blames_wings else command.avoid
        command = replace(command, instead_of=failed, avoid=avoid, known_absent=True)
        return command, await self._writer.submit(command, command.target.location_ids)
