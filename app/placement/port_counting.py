"""Counting how often a node's ports could serve a request, without choosing any.

The filter asks this of every node, and only the chosen node then has its ports picked. For most
requests one AND and a count of bits give the answer. The exception is `per_range`, whose ranges
have to be matched to ports one by one on every node, so a call may ask for only so much of that.
"""

from collections.abc import Iterable

from app.errors import InvalidRequest
from app.placement.ports import PortPool, PortRequest

MOST_RANGE_MATCHES = 250_000  # ranges times nodes, in one quote or cart


class PortCounter:
    def __init__(self, request: PortRequest) -> None:
        self._request, self._acceptable = request, request.acceptable
        self._is_patterned = request.count > 1 and (request.adjacent or request.per_range)
        # Else the ports that one hold is given decide whether another can follow it.
        self.is_exact = not self._is_patterned

    def most(self, pool: PortPool) -> int:
        """How many such requests the pool could serve in a row.

        Unless `is_exact`, there may be room for fewer, but for at least one if this is above 0.
        """
        request, count = self._request, 0
        for address in pool.by_preference():
            if request.dedicated_ip and address.in_use:
                continue
            free = address.free & self._acceptable
            times = free.bit_count() // request.count
            count += min(times, 1) if request.dedicated_ip else times
        return 0 if count and self._is_patterned and pool.pick(request) is None else count


def require_bounded_matching(field: str, asked: Iterable[tuple[PortRequest, int]]) -> None:
    """Refuse a call that has too much to match. Each request comes with its number of nodes."""
    matches = sum(len(request.ranges) * nodes for request, nodes in asked if request.per_range)
    if matches > MOST_RANGE_MATCHES:
        reason = (
            f"have too many ranges with per_range: times the nodes that they are tried on they "
            f"come to {matches}, and the limit is {MOST_RANGE_MATCHES}"
        )
        raise InvalidRequest({field: reason})
