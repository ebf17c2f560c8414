"""Overload: past a limit, a request is turned away at once instead of joining the queue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Busy, Refusal

MOST_REQUESTS = 1000
MOST_BODY_BYTES = 32 * 2**20
ALWAYS_ADMITTED = ("/healthz", "/readyz", "/metrics")

Doors = Mapping[tuple[str, ...], Callable[[Refusal], Response]]


@dataclass(slots=True)
class _Door:
    prefixes: tuple[str, ...]
    refuse: Callable[[Refusal], Response]
    requests: int = 0
    body_bytes: int = 0


class Admission:
    """Each door has the limits to itself, so that browsing cannot crowd out sales.

    `doors` gives each one's path prefixes, and how it words a refusal. The first match wins.
    """

    def __init__(self, app: ASGIApp, doors: Doors) -> None:
        self._app, self._doors = app, [_Door(*door) for door in doors.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ALWAYS_ADMITTED:
            await self._app(scope, receive, send)
            return
        door = next(door for door in self._doors if scope["path"].startswith(door.prefixes))
        if door.requests >= MOST_REQUESTS:
            await door.refuse(_overloaded())(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += (size := len(message.get("body", b"")))
            door.body_bytes += size
            if size and door.body_bytes > MOST_BODY_BYTES:
                raise _overloaded()
            return message

        door.requests += 1
        try:
            await self._app(scope, receive_within_limit, send)
        finally:
            door.requests -= 1
            door.body_bytes -= received


def _overloaded() -> Busy:
    return Busy("Too many requests are waiting. Nothing was done: try again.")
