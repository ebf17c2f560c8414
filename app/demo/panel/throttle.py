"""The rate limit: one fixed window for each user, shared by all of their keys."""

import math
import threading
import time
from dataclasses import dataclass

from app.demo.panel import errors


@dataclass(slots=True)
class _Window:
    opened_at: float
    requests: int = 0


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._windows: dict[int, _Window] = {}

    def admit(self, owner: int, limit: int | None, window_seconds: float) -> dict[str, str]:
        """Count a request and return the headers for its reply, or refuse it."""
        if limit is None:
            return {}
        with self._lock:
            now = time.monotonic()
            window = self._windows.get(owner)
            if window is None or now >= window.opened_at + window_seconds:
                window = self._windows[owner] = _Window(now)
            if window.requests >= limit:
                wait = math.ceil(window.opened_at + window_seconds - now)
                retry = {
                    "Retry-After": str(wait),
                    "X-RateLimit-Reset": str(int(time.time()) + wait),
                }
                raise errors.throttled(_allowance(limit, remaining=0) | retry)
            window.requests += 1
            return _allowance(limit, remaining=limit - window.requests)


def _allowance(limit: int, remaining: int) -> dict[str, str]:
    return {"X-RateLimit-Limit": str(limit), "X-RateLimit-Remaining": str(remaining)}
