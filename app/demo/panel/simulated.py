"""The panel as a whole: its state, served over HTTP, with a log and a hook for faults."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

from app.demo.panel.daemons import Daemons
from app.demo.panel.messages import API_ROOT, Call, Reply, Request
from app.demo.panel.model import Flavour, Node
from app.demo.panel.routing import Router
from app.demo.panel.server import HOST, BackgroundServer
from app.demo.panel.state import RESOURCES, PanelState

REQUEST_LOG_LENGTH = 10_000

Interceptor = Callable[[Call, Reply], Reply | None]


class RequestLog(deque[Call]):
    """A deque that can be looped over while requests are still arriving."""

    def __iter__(self) -> Iterator[Call]:
        while True:
            try:
                return iter(list(super().__iter__()))
            except RuntimeError:  # One arrived during the copy.
                continue


class SimulatedPanel(PanelState):
    """A panel on 127.0.0.1, serving for the length of a `with` block.

    `interceptor` sees each reply once it is rendered, outside the lock. It may block, change
    the panel, or return a reply to send instead. `on_arrival` comes first, and may block.
    """

    def __init__(self, flavour: Flavour = "pterodactyl", port: int = 0) -> None:
        super().__init__(flavour)
        self.port = port
        self.key = self.add_key(read=RESOURCES, write=RESOURCES)
        self.requests = RequestLog(maxlen=REQUEST_LOG_LENGTH)
        self.interceptor: Interceptor | None = None
        self.on_arrival: Callable[[Call], None] | None = None
        self._router = Router(self)
        self._server: BackgroundServer | None = None
        self._daemons: Daemons | None = None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def start(self) -> None:
        """After a `stop`, the panel comes back at the same address with the same state."""
        if self._server is None:
            self._server = BackgroundServer(self._answer, self.port)
            self.port = self._server.port

    def stop(self) -> None:
        if self._server is not None:
            self._server.stop()
            self._server = None

    def serve_wings(self) -> Daemons:
        """Have each node's Wings listen, those of later nodes too, until the `with` block ends.

        They go on through a `stop`. Until this is called, a node's Wings refuses connections.
        """
        with self.lock:
            if self._daemons is None:
                self._daemons = Daemons()
                for node in self.nodes.values():
                    self._daemons.listen(node)
            return self._daemons

    def add_node(self, *arguments: Any, **keywords: Any) -> Node:
        with self.lock:
            node = super().add_node(*arguments, **keywords)
            if self._daemons:
                self._daemons.listen(node)
            return node

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._daemons:
            self._daemons.stop()
            self._daemons = None

    def _answer(self, request: Request) -> Reply:
        path = request.path.removeprefix(API_ROOT)
        call = Call(
            request.method,
            path,
            request.query.flat,
            time.monotonic(),
            request.body,
            request.content,
            request.headers,
        )
        self.requests.append(call)
        if on_arrival := self.on_arrival:
            on_arrival(call)
        reply = self._router.answer(request)
        if interceptor := self.interceptor:
            return interceptor(call, reply) or reply
        return reply
