"""Each node's Wings, as a caller with no token sees it, on the node's loopback address."""

import asyncio
import threading
from collections import deque
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

from app.demo.panel.messages import Reply
from app.demo.panel.model import Node

LOG_LENGTH = 10_000


class WingsCall(NamedTuple):
    node_id: int
    head: str  # the request line and the headers, as they were sent


class Daemons:
    """One listener for each node, all in one background thread. `Node.wings` says how it acts."""

    def __init__(self) -> None:
        self.calls: deque[WingsCall] = deque(maxlen=LOG_LENGTH)
        self._listeners: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wings", daemon=True)
        self._thread.start()

    def listen(self, node: Node) -> None:
        starting = asyncio.start_server(lambda *ends: self._answer(node, *ends), node.fqdn, 0)
        listener = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        self._listeners.append(listener)
        node.wings_port = listener.sockets[0].getsockname()[1]

    def stop(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self) -> None:
        for listener in self._listeners:
            listener.close()
        answers = asyncio.all_tasks() - {asyncio.current_task()}
        for answer in answers:
            answer.cancel()
        await asyncio.gather(*answers, return_exceptions=True)

    async def _answer(
        self, node: Node, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.calls.append(WingsCall(node.id, head.decode("latin-1")))
            wings = node.wings
            with suppress(TimeoutError):  # A caller who gives up ends the wait.
                await asyncio.wait_for(reader.read(), wings.delay)
            if not wings.unreachable:
                writer.write(_encoded(wings.proxy_reply or _asking_for_a_token()))
                await writer.drain()
        writer.close()


def _asking_for_a_token() -> Reply:
    headers = {"WWW-Authenticate": "Bearer", "X-Request-Id": str(uuid4())}
    return Reply.json(401, {"error": "This request needs the node's token."}, headers)


def _encoded(reply: Reply) -> bytes:
    headers = reply.headers | {"Content-Length": str(len(reply.body)), "Connection": "close"}
    lines = [f"HTTP/1.1 {reply.status} -", *(f"{name}: {text}" for name, text in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + reply.body
