"""One keep-alive HTTP connection.

The load shares its cores with what it measures. A full client would cost about as much for each
request as the floor does, and so would pull every ratio towards 1.
"""

import asyncio
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import httptools

HOST = "127.0.0.1"


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Connection:
    def __init__(self, port: int, headers: Mapping[str, str]) -> None:
        self._port = port
        self._headers = _lines({"Host": HOST, "Content-Type": "application/json", **headers})
        self._exchange: _Exchange | None = None

    async def call(
        self, expect: int, method: str, path: str, document: object = None, **headers: str
    ) -> Reply:
        """Any other status ends the run, since a quick refusal must not count as speed."""
        reply = await self.send(method, path, document, **headers)
        if reply.status != expect:
            raise RuntimeError(f"{method} {path} answered {reply.status}: {reply.body[:300]!r}")
        return reply

    async def send(self, method: str, path: str, document: object = None, **headers: str) -> Reply:
        if self._exchange is None or self._exchange.spent:
            loop = asyncio.get_running_loop()
            _, self._exchange = await loop.create_connection(_Exchange, HOST, self._port)
        body = "" if document is None else json.dumps(document)
        own = _lines({"Content-Length": str(len(body)), **headers})
        request = f"{method} {path} HTTP/1.1\r\n{self._headers}{own}\r\n{body}"
        return await self._exchange.send(request.encode())

    def close(self) -> None:
        if self._exchange:
            self._exchange.close()


def _lines(headers: Mapping[str, str]) -> str:
    return "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())


class _Exchange(asyncio.Protocol):
    """The methods named `on_…` are the parser's callbacks."""

    def __init__(self) -> None:
        self.spent = False
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._body = b""

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply, self._body = asyncio.get_running_loop().create_future(), b""
        self._transport.write(request)
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.close()
        if self._reply and not self._reply.done():
            self._reply.set_result(Reply(self._parser.get_status_code(), self._body))

    def connection_lost(self, error: Exception | None) -> None:
        self.spent = True
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError("The server hung up without a reply."))

    def close(self) -> None:
        self.spent = True
        self._transport.close()
