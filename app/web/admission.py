"""Load shedding: past a limit, a request is refused at once instead of joining a queue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Busy, Refusal

MOST_REQUESTS = 1000
MOST_BODY_BYTES = 32 * 2**20
ALWAYS_ADMITTED = ("/healthz", "/readyz", "/metrics")

TrafficClasses = Mapping[tuple[str, ...], Callable[[Refusal], Response]]


@dataclass(slots=True)
class _TrafficClass:
    prefixes: tuple[str, ...]
    refuse: Callable[[Refusal], Response]
    requests: int = 0
    body_bytes: int = 0


class Admission:
    """Middleware that limits the requests in progress, and the bytes of their bodies.

    Each class of traffic is counted separately, so that browsing cannot crowd out sales. `classes`
    maps each one's path prefixes to the function that renders its refusals; the first match wins.
    """

    def __init__(self, app: ASGIApp, classes: TrafficClasses) -> None:
        self._app, self._classes = app, [_TrafficClass(*each) for each in classes.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ALWAYS_ADMITTED:
            await self._app(scope, receive, send)
            return
        traffic = next(each for each in self._classes if scope["path"].startswith(each.prefixes))
        if traffic.requests >= MOST_REQUESTS:
            await traffic.refuse(_overloaded())(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += (size := len(message.get("body", b"")))
            traffic.body_bytes += size
            if size and traffic.body_bytes > MOST_BODY_BYTES:
                raise _overloaded()
            return message

        traffic.requests += 1
        try:
            await self._app(scope, receive_within_limit, send)
        finally:
            traffic.requests -= 1
            traffic.body_bytes -= received


def _overloaded() -> Busy:
    return Busy("Too many requests are waiting. Nothing was done: try again.")
