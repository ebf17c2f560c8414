"""Choosing when to re-read the nodes that servers are being transferred to.

A transfer that succeeds moves two nodes' sums, so the next poll finds it. One that fails only frees
ports, which no poll shows, and its room would stay charged until the next full read. So each poll
may re-read one target node. A transfer that never reports can last for ever, so the longer one has
been watched, the less often it gets a turn.
"""

import math
import time
from collections.abc import Collection
from typing import NamedTuple

from app.sync.budget import Budget

BACKOFF_SHARE = 1 / 20  # the least gap between reads, as a share of the time watched so far


class _Watched(NamedTuple):
    since: float
    read_at: float = -math.inf


class TransferWatch:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._watched: dict[tuple[int, int], _Watched] = {}  # by server and target node
        self._next_turn = 0.0

    def due(self, transfers: Collection[tuple[int, int]], *, insist: bool) -> set[int]:
        """Return the node to re-read now, if any. `insist` ignores the back-off."""
        now = time.monotonic()
        self._watched = {key: self._watched.get(key, _Watched(now)) for key in transfers}
        ready = [
            (read_at, node_id)
            for (_, node_id), (since, read_at) in self._watched.items()
            if insist or now - read_at >= (now - since) * BACKOFF_SHARE
        ]
        if not ready or now < self._next_turn:
            return set()
        _, chosen = min(ready)
        self._next_turn = now + self._budget.watch_interval
        for key, watched in self._watched.items():
            if key[1] == chosen:
                self._watched[key] = watched._replace(read_at=now)
        return {chosen}
