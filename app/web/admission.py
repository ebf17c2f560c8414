"""Load shedding: past a limit, a request is refused at once instead of joining a queue."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Busy, Refusal

MOST_REQUESTS = 1000
MOST_BODY_BYTES = 32 * 2**20
ALWAYS_ADMITTED = ("/healthz", "/readyz", "/metrics")

TrafficClasses = Mapping[tuple[str, ...], Callable[[Refusal], Response]]


@dataclass(slots=True)
class _Load:
    requests: int = 0
    body_bytes: int = 0


class Admission:
    """Middleware that limits the requests in progress, and the bytes of their bodies.

    Each class of traffic is counted separately, so that browsing cannot crowd out sales. `classes`
    maps each one's path prefixes to the function that renders its refusals; the first match wins.
    Within a class, each `kind_of_caller` is counted separately too. So callers with no key, who
    can keep a request in progress just by not reading its reply, crowd out only one another.
    """

    def __init__(
        self, app: ASGIApp, classes: TrafficClasses, kind_of_caller: Callable[[Scope], Hashable]
    ) -> None:
        self._app, self._classes, self._kind_of_caller = app, classes, kind_of_caller
        self._loads: dict[Hashable, _Load] = defaultdict(_Load)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ALWAYS_ADMITTED:
            await self._app(scope, receive, send)
            return
        prefixes = next(each for each in self._classes if scope["path"].startswith(each))
        traffic = self._loads[prefixes, self._kind_of_caller(scope)]
        if traffic.requests >= MOST_REQUESTS:
            await self._classes[prefixes](_overloaded())(scope, receive, send)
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
