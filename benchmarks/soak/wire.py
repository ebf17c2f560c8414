"""Single attempts at one replica, over keep-alive connections that the caller may hang up."""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from enum import Enum, auto

from benchmarks.client import HOST
from benchmarks.soak.ledger.messages import Reply, Request
from benchmarks.soak.ledger.room import Span
from benchmarks.soak.relay import Streams

_LENGTH = re.compile(rb"(?im)^content-length: *(\d+)")


class HangUp(Enum):
    ONCE_SENT = auto()
    ONCE_ANSWERED = auto()


class HungUp(ConnectionError):
    pass


class Wire:
    def __init__(self, port: int, keys: Mapping[str, str]) -> None:
        self.port, self._keys = port, keys
        self._idle: list[Streams] = []

    async def send(self, request: Request, hang_up: HangUp | None = None) -> Reply:
        """Raises `OSError` if no reply comes."""
        reader, writer = await self._connection()
        sent = time.time()
        try:
            writer.write(self._encoded(request))
            if hang_up is HangUp.ONCE_SENT:
                raise HungUp
            head = await reader.readuntil(b"\r\n\r\n")
            if hang_up is HangUp.ONCE_ANSWERED:
                raise HungUp
            [length] = _LENGTH.findall(head)
            body = await reader.readexactly(int(length))
        except BaseException as error:
            writer.close()
            if isinstance(error, asyncio.IncompleteReadError):
                raise ConnectionResetError from None
            raise
        self._idle.append((reader, writer))
        document = json.loads(body) if body.startswith(b"{") else {}
        return Reply(int(head.split()[1]), document, Span(sent, time.time()))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _connection(self) -> Streams:
        while self._idle:
            reader, writer = self._idle.pop()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.close()
        return await asyncio.open_connection(HOST, self.port)

    def _encoded(self, request: Request) -> bytes:
        body = "" if request.body is None else json.dumps(request.body)
        key = "admin_key" if request.admin else "billing_key" if request.gateway else "store_key"
        lines = [
            f"{request} HTTP/1.1",
            f"Host: {HOST}",
            f"Authorization: Bearer {self._keys[key]}",
            "Accept: application/json",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            *([f"Idempotency-Key: {request.key}"] if request.key else []),
        ]
        return "\r\n".join([*lines, "", body]).encode()
