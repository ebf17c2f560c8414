"""Stopping without dropping a request."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import uvicorn

GRACE_SECONDS = 1.0  # for a caller who is connected, and whose request is still on its way


class DrainingServer(uvicorn.Server):
    """Uvicorn would reset the connections that it has not yet accepted, or read from."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.server_state.lame_duck = True  # Each reply now ends its connection.
        waiting = [caller for listener in sockets or () for caller in _accept_all(listener)]
        for server in self.servers:
            server.close()
        for caller in waiting:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(self._protocol, caller)
        for connection in list(self.server_state.connections):
            connection.retire(within=0)

        deadline = time.monotonic() + GRACE_SECONDS
        await asyncio.sleep(0.01)  # Those accepted a moment ago have yet to show.
        while self.server_state.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await super().shutdown(sockets)

    def _protocol(self) -> asyncio.Protocol:
        kind: Any = self.config.http_protocol_class
        protocol: asyncio.Protocol = kind(self.config, self.server_state, self.lifespan.state)
        return protocol


def _accept_all(listener: socket.socket) -> Iterator[socket.socket]:
    listener.setblocking(False)
    with suppress(OSError):
        while True:
            yield listener.accept()[0]
