"""Asking the panel, where a gateway call hangs on something that the mirror may not know yet."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol

from app.db.engine import Database
from app.errors import Busy, TryLater
from app.inventory.change import Port
from app.inventory.queries import LocatedServer, locate_servers
from app.panel.records import PanelServer
from app.placement.ports import Allocation
from app.provisioning.sender import Answer, Sender
from app.reconcile.gateway_replies import PortsInDoubt, ServerGone, ServerSeen, note
from app.reservations.claims import Claim
from app.reservations.commands.upgrade import ServerReference
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer

MOST_REREADS = 10  # nodes; for more, a full read takes fewer requests
REREAD_WAIT = 4.0  # seconds


class PanelReads(Protocol):
    """Each returns once a read that began after the call has been applied."""

    async def poll(self) -> None: ...
    async def full_read(self) -> None: ...


class LookUps:
    """Whatever these learn is put in the mirror, so that commands go on deciding by that alone."""

    def __init__(
        self, database: Database, views: ViewCache, writer: Writer, reads: PanelReads
    ) -> None:
        self._database, self._views, self._writer, self._reads = database, views, writer, reads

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

    async def note_taken(self, node_id: int, ports: Sequence[Allocation]) -> None:
        """The panel has refused these ports, as when a customer has claimed one."""
        taken = [Port(node_id, *port, assigned=True) for port in ports]
        await note(self._writer, PortsInDoubt([node_id], taken))

    async def settle(self, doubtful: ServerReference, sender: Sender[Answer]) -> None:
        """Find out whether a server exists. Billing deletes and retries faster than polls see."""
        answer = await sender.look_up(doubtful)
        if answer.server:
            await note(self._writer, ServerSeen(answer.server))
        elif not answer.is_not_found:
            raise Busy("The panel did not say whether it has this order's server.")
        elif doubtful.server_id:
            await note(self._writer, ServerGone(doubtful.server_id))

    async def up_to_date(self, shown: PanelServer, sender: Sender[Answer]) -> LocatedServer:
        """The mirror's record of a server that the panel has just shown.

        If the two differ, either may be the older: staff may have resized or transferred it, or
        another call may have while the answer was on its way. So the panel is asked once more.
        """
        found = await self.locate(shown.id)
        if found is None:
            await note(self._writer, ServerSeen(shown))
        elif ((known := found.server).size, known.node_id) == (shown.size, shown.node):
            return found
        elif latest := (await sender.look_up(ServerReference(shown.id))).server:
            await note(self._writer, ServerSeen(latest, known.size, moved_from=known.node_id))
        else:
            raise Busy("The server has just changed, and the panel did not say how.")
        if (found := await self.locate(shown.id)) is None:  # deleted this moment
            raise ServerReference(shown.id).not_found()
        return found

    async def shows_what_was_left(self, failed: Claim, sender: Sender[Answer]) -> bool:
        """Look for the server of a create that Wings failed.

        True means that there is none, or that the mirror now has it. Either way, another attempt
        cannot make a second one.
        """
        assert failed.call is not None
        external_id = failed.call.external_id
        if not external_id and not failed.allocations:
            return False  # Nothing would tell its server from another.
        if not external_id or "/" in external_id:  # The panel cannot look such a server up.
            await self._reads.poll()
            node = (await self._views.one(failed.location_id))[0].node(failed.node_id)
            return node is not None and node.mirrored.unreconciled_since is None
        found = await sender.look_up(ServerReference(external_id=external_id))
        if server := found.server:
            is_its_own = any(port.id == server.allocation for port in failed.allocations)
            ports = failed.allocations if is_its_own else ()
            await note(self._writer, ServerSeen(server, ports=ports))
        elif found.is_not_found:  # A read may have seen it before the panel deleted it.
            await note(self._writer, ServerGone(None, external_id, failed.allocations))
        return found.is_not_found
