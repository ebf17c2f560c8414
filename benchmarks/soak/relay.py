"""A stretch of network between a replica and what it calls, which can be watched and cut."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.client import HOST

Address = int | Path  # a port on loopback, or a Unix socket
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# Messages of Postgres's protocol, each a type, a length and a body.
_COMMITTED = b"C\0\0\0\x0bCOMMIT\0"
_IN_TRANSACTION = b"Z\0\0\0\x05T"
_BACKEND_PID = re.compile(rb"K\0\0\0\x0c(.{4}).{4}Z", re.DOTALL)


class Relay:
    def __init__(self, address: Address, target: Address, mark: bytes = b"") -> None:
        self.address, self._target, self._mark = address, target, mark
        self.marked_at = 0.0  # when it last carried the mark out
        self._server: asyncio.Server | None = None
        self._clients: set[asyncio.StreamWriter] = set()

    async def open(self) -> None:
        if isinstance(self.address, Path):
            self._server = await asyncio.start_unix_server(self._carry, self.address)
        else:
            self._server = await asyncio.start_server(self._carry, HOST, self.address)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self.cut()

    def cut(self) -> int:
        """Drop every connection, and count them."""
        for client in self._clients:
            client.transport.abort()
        return len(self._clients)

    def _lets_out(self, data: bytes) -> bool:
        if self._mark in data:
            self.marked_at = time.time()
        return True

    def _lets_back(self, data: bytes) -> bool:
        return True

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            # Python 3.11's server logs a traceback for a handler that ends cancelled.
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await _connect(self._target)
                await asyncio.gather(
                    _pump(reader, far_writer, self._lets_out),
                    _pump(far_reader, writer, self._lets_back),
                )
        finally:
            self._clients.discard(writer)
            writer.close()


class PostgresRelay(Relay):
    def __init__(self, address: Address, target: Address) -> None:
        super().__init__(address, target)
        self.backend_pids: set[int] = set()
        self.loses_next_commit = False  # Postgres commits, and the replica never hears of it.
        self._in_transaction = asyncio.Event()

    async def next_transaction(self) -> None:
        """Wait until the replica is next in the middle of one."""
        self._in_transaction.clear()
        await self._in_transaction.wait()

    def _lets_back(self, data: bytes) -> bool:
        if data.endswith(_IN_TRANSACTION):
            self._in_transaction.set()
        if greeting := _BACKEND_PID.search(data):
            self.backend_pids.add(int.from_bytes(greeting[1]))
        if self.loses_next_commit and _COMMITTED in data:
            self.loses_next_commit = False
            return False
        return True


async def _connect(address: Address) -> Streams:
    if isinstance(address, Path):
        return await asyncio.open_unix_connection(address)
    return await asyncio.open_connection(HOST, address)


async def _pump(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, passes: Callable[[bytes], bool]
) -> None:
    with suppress(OSError):
        while (data := await source.read(2**16)) and not sink.is_closing() and passes(data):
            sink.write(data)
    sink.close()
