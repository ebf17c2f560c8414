"""Graceful shutdown: stopping the HTTP server without dropping a request."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import uvicorn

GRACE_SECONDS = 1  # for a caller who is connected, and whose request is still on its way


class GracefulServer(uvicorn.Server):
    """A server that closes its port first, and then answers everyone who had connected.

    Uvicorn's lame-duck period goes on serving open connections, and closes each after its next
    reply. But uvicorn closes the port only at the end of that period, and then resets whoever has
    just connected. So this server first accepts the connections that wait in the kernel's queue,
    and closes the port. A new caller is then refused at once, and knows that nothing was done.
    """

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        waiting = [caller for listener in sockets or () for caller in _accept_all(listener)]
        for server in self.servers:
            server.close()
        for caller in waiting:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(self._protocol, caller)
        await asyncio.sleep(0.01)  # Let the loop register the connections that it had accepted.
        self.config.timeout_lame_duck = GRACE_SECONDS if self.server_state.connections else 0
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
