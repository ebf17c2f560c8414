"""Rate limits. They are counted in memory, so each process allows the full rate."""

import ipaddress
import math
import time

import limits
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from app.errors import RateLimited
from app.keys.roles import Caller, Role
from app.settings import Settings


class RateLimiter:
    def __init__(self, settings: Settings) -> None:
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._public, self._keyed = (
            limits.parse(rate) if rate else None
            for rate in (settings.public_rate_limit, settings.key_rate_limit)
        )

    def count(self, caller: Caller, address: str) -> None:
        """Count a request, or raise `RateLimited`. A public key is counted for each address."""
        public = caller.role is Role.PUBLIC
        if (rate := self._public if public else self._keyed) is None:
            return
        bucket = caller.key_id, _client_network(address) if public else ""
        if not self._limiter.hit(rate, *bucket):
            wait = self._limiter.get_window_stats(rate, *bucket).reset_time - time.time()
            raise RateLimited(f"The limit is {rate}.", retry_after=max(1, math.ceil(wait)))


def _client_network(address: str) -> str:
    """Return an IPv4 address as it is, and an IPv6 address's /64, all of which one user has."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.ip_network((parsed.packed, 64), strict=False))
