"""An HTTP server in a background thread that leaves the process's signals and logging alone."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import parse_qsl

from starlette import requests
from starlette.types import Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from app.demo.panel import errors
from app.demo.panel.messages import Document, Query, Reply, Request, nested_fields

HOST = "127.0.0.1"
# Longer than any client's, so a connection is never closed just as it is being reused.
KEEP_ALIVE_SECONDS = 3600

logger = logging.getLogger(__name__)


class _QuietProtocol(HttpToolsProtocol):
    """Uvicorn's loggers are global, and Roost's own server may be using them."""

    def __init__(self, config: Config, state: ServerState) -> None:
        super().__init__(config, state, app_state={})
        self.access_log = False
        self.logger = logging.Logger(__name__, level=logging.CRITICAL)


class BackgroundServer:
    """Drives uvicorn's protocol directly, since its own runner takes 200 ms to stop."""

    def __init__(self, answer: Callable[[Request], Reply], port: int) -> None:
        """Start serving, or raise OSError if the port is taken."""
        self._answer = answer
        listening: Future[tuple[int, Callable[[], object]]] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(port, listening)),
            name="simulated-panel",
            daemon=True,
        )
        self._thread.start()
        self.port, self._ask_to_stop = listening.result()

    def stop(self) -> None:
        """Drop every connection, without waiting for replies that are under way."""
        self._ask_to_stop()
        self._thread.join()

    async def _serve(self, port: int, listening: Future[tuple[int, Callable[[], object]]]) -> None:
        loop = asyncio.get_running_loop()
        state = ServerState()
        try:
            config = self._configure()
            listener = await loop.create_server(
                lambda: _QuietProtocol(config, state), HOST, port, backlog=config.backlog
            )
        except Exception as error:
            listening.set_exception(error)
            return
        stopping = asyncio.Event()
        bound_port = listener.sockets[0].getsockname()[1]
        listening.set_result((bound_port, lambda: loop.call_soon_threadsafe(stopping.set)))

        await stopping.wait()
        listener.close()
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # Sockets close on the loop's next turn.

    def _configure(self) -> Config:
        config = Config(
            self._application,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        config.load()
        return config

    async def _application(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(requests.ClientDisconnect):
            request = await _read(requests.Request(scope, receive))
            await _write(await self._answer_in_own_thread(request), send)

    async def _answer_in_own_thread(self, request: Request) -> Reply:
        """A pool would let blocked replies hold up other requests, or the process's exit."""
        reply: Future[Reply] = Future()
        reply.set_running_or_notify_cancel()

        def work() -> None:
            try:
                reply.set_result(self._answer(request))
            except Exception as error:
                logger.exception("The simulated panel failed on %s", request.path)
                reply.set_result(errors.crashed(type(error).__name__).reply_to(request))

        threading.Thread(target=work, name="simulated-panel-worker", daemon=True).start()
        return await asyncio.wrap_future(reply)


async def _read(incoming: requests.Request) -> Request:
    content = await incoming.body()
    body = _parse_body(content, incoming.headers.get("content-type", "").lower())
    return Request(
        method=incoming.method,
        origin=str(incoming.base_url).rstrip("/"),
        path=incoming.scope["path"],
        query=Query(incoming.query_params.multi_items()),
        headers=incoming.headers,
        body=body or {},
        content=content,
        is_malformed=body is None,
    )


def _parse_body(content: bytes, content_type: str) -> Document | None:
    """None for malformed JSON. Any other body that is no object or form has no fields."""
    if content_type.startswith("application/x-www-form-urlencoded"):
        return nested_fields(parse_qsl(content.decode(errors="replace"), keep_blank_values=True))
    if "json" not in content_type or not content:
        return {}
    try:
        document = json.loads(content.decode(), parse_constant=int)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else {}


async def _write(reply: Reply, send: Send) -> None:
    headers = {name.lower(): value for name, value in reply.headers.items()}
    if reply.status != 204:
        headers["content-length"] = str(len(reply.body))
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    # Uvicorn closes the connection when an application leaves its reply unfinished.
    body = reply.body[: len(reply.body) // 2] if reply.cut_off else reply.body
    await send({"type": "http.response.body", "body": body, "more_body": reply.cut_off})
