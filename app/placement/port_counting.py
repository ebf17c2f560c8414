"""Counting how often a node's ports could serve a request, without choosing any.

The filter asks this of every node, and only the chosen node then has its ports picked. For most
requests one AND and a count of bits give the answer. A request for a *pattern*, which is several
ports that are `adjacent` or `per_range`, is dearer: it is matched on every node, and the ports that
one hold gets decide whether another can follow, so holds may have to be tried one after another.
A call may therefore ask for only so many ports in patterns.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

from app.errors import InvalidRequest
from app.placement.ports import PortPool, PortRange, PortRequest, run_starts

MOST_PATTERN_WORK = 250_000  # ports times nodes, in one quote or cart
FEWEST_NODES = 100  # that a location counts for, since that many holds may be tried in it


def is_pattern(request: PortRequest) -> bool:
    return request.count > 1 and (request.adjacent or request.per_range)


def require_bounded_patterns(field: str, asked: Iterable[tuple[PortRequest, int]]) -> None:
    """Refuse a call that has too much to match. Each request comes with its location's nodes."""
    work = sum(
        ports.count * max(nodes, FEWEST_NODES) for ports, nodes in asked if is_pattern(ports)
    )
    if work > MOST_PATTERN_WORK:
        reason = (
            "ask for too many adjacent or per_range ports: times the nodes that they are tried "
            f"on they come to {work}, and the limit is {MOST_PATTERN_WORK}"
        )
        raise InvalidRequest({field: reason})


class PortCounter:
    """Its answers take a node's addresses to share no port, with each other or with a twin's."""

    def __init__(self, request: PortRequest) -> None:
        self._request, self._acceptable = request, request.acceptable
        self._is_pattern = is_pattern(request)
        self.is_exact = request.dedicated_ip or not self._is_pattern
        self._counted: WeakKeyDictionary[PortPool, int] = WeakKeyDictionary()

    def most(self, pool: PortPool) -> int:
        """How many such requests the pool could serve in a row.

        Unless `is_exact`, there may be room for fewer, but for at least one if this is above 0.
        """
        if (count := self._counted.get(pool)) is None:
            count = self._counted[pool] = self._count(pool)
        return count

    def _count(self, pool: PortPool) -> int:
        request, count = self._request, 0
        for address in pool.addresses:
            if request.dedicated_ip and address.in_use:
                continue
            free = address.free & self._acceptable
            times = free.bit_count() // request.count
            # Once one address will do, an upper bound need not ask about the others.
            is_in_doubt = self._is_pattern and (self.is_exact or not count)
            if times and is_in_doubt and not request.is_met_by(free):
                continue
            count += min(times, 1) if request.dedicated_ip else times
        return count

    def is_ample(self, pool: PortPool, times: int) -> bool:
        """Whether the pool surely serves a pattern so often, whichever ports each hold gets."""
        if times == 1:
            return self.most(pool) > 0
        return any(self._is_ample(address.free, times) for address in pool.addresses)

    def _is_ample(self, free: int, times: int) -> bool:
        request = self._request
        if request.adjacent:  # A run spoils only the runs that overlap it.
            return run_starts(request, free).bit_count() > (times - 1) * (2 * request.count - 1)
        return all((free & span.bits).bit_count() >= times * drain for span, drain in self._drains)

    @cached_property
    def _drains(self) -> list[tuple[PortRange, int]]:
        """The most ports that one hold takes from each range: one for each range that meets it."""
        spans = self._request.ranges
        firsts, lasts = sorted(each.first for each in spans), sorted(each.last for each in spans)
        return [
            (span, bisect_right(firsts, span.last) - bisect_left(lasts, span.first))
            for span in spans
        ]


@lru_cache(maxsize=32)
def counter_for(request: PortRequest) -> PortCounter:
    """A cart's search, and stock after each sale, ask again about pools that have not changed."""
    return PortCounter(request)
