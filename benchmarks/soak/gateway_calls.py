"""Knowing when Roost has settled a gateway call, which nobody is told.

A call in doubt keeps its room for up to 45 seconds. The ledger allows for that until Roost's table
of claims no longer has the call, and a read of the panel has followed.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from benchmarks.soak.ledger.room import NEVER, Room, Stay
from benchmarks.soak.stage import Postgres

# A create is known by its external id, and a resize by its server's id.
_KEY = "CASE WHEN creates THEN coalesce(external_id, '') ELSE CAST(server_id AS text) END"
_UNSETTLED = f"SELECT {_KEY} FROM claims WHERE settle_at IS NOT NULL"
_HURRY = f"""
    UPDATE claims SET settle_at = now()
    WHERE {_KEY} = any($1) AND {_KEY} <> ALL($2) AND coalesce(awaited_until < now(), true)
"""


class GatewayCalls:
    def __init__(self, room: Room) -> None:
        self.quiet_since = 0.0  # when the last call was settled; NEVER while any is not
        self._room = room
        self._under_way: list[str] = []
        self._unsettled: dict[str, list[Stay]] = defaultdict(list)
        self._is_hurried = False

    @contextmanager
    def under_way(self, key: str) -> Iterator[list[Stay]]:
        """Yields a list for the stays that may last until the call has been settled."""
        stays: list[Stay] = []
        self._under_way.append(key)
        self.quiet_since = NEVER
        try:
            yield stays
        finally:
            self._under_way.remove(key)
            self._unsettled[key] += map(self._room.add, stays)

    def is_unsettled(self, key: str) -> bool:
        return key in self._unsettled

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """For a checkpoint: have Roost look up at once the calls that the panel has finished."""
        self._is_hurried = True
        try:
            yield
        finally:
            self._is_hurried = False

    async def newly_settled(self, postgres: Postgres) -> list[Stay]:
        if not (ended := {key: len(stays) for key, stays in self._unsettled.items()}):
            return []
        try:
            if self._is_hurried:
                await postgres.fetch(_HURRY, list(ended), list(self._under_way))
            claimed = set(await postgres.fetch(_UNSETTLED))
        except (OSError, asyncpg.PostgresError):  # It has crashed.
            return []
        # Calls with no external id share a key, and another may have ended meanwhile.
        keys = [k for k, n in ended.items() if k not in claimed and len(self._unsettled[k]) == n]
        stays = [stay for key in keys for stay in self._unsettled.pop(key)]
        if not self._unsettled and not self._under_way:
            self.quiet_since = time.time()
        return stays
