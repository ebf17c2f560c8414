"""The deadlines of a view, kept so that finding those that have passed costs nothing for the rest.

They are grouped by the second that they fall in, in persistent maps. So a copy of a view shares
them, adding or removing one takes constant time, and time passing looks only at the seconds that
have gone by.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from rpds import HashTrieMap

NEVER = datetime.max.replace(tzinfo=UTC)
_NOBODY: "HashTrieMap[str, datetime]" = HashTrieMap()


class Deadlines(NamedTuple):
    by_second: "HashTrieMap[int, HashTrieMap[str, datetime]]" = HashTrieMap()  # then by owner
    quiet_until: datetime = NEVER  # No deadline comes before this.

    def adding(self, owner: str, at: datetime) -> "Deadlines":
        second = _second_of(at)
        group = self.by_second.get(second, _NOBODY).insert(owner, at)
        return Deadlines(self.by_second.insert(second, group), min(self.quiet_until, at))

    def removing(self, owner: str, at: datetime) -> "Deadlines":
        second, groups = _second_of(at), self.by_second
        group = groups.get(second, _NOBODY).discard(owner)
        groups = groups.insert(second, group) if group else groups.discard(second)
        return Deadlines(groups, self.quiet_until)

    def passing(self, now: datetime) -> tuple[list[str], "Deadlines"]:
        """Return the owners whose deadlines have come, earliest first, and the other deadlines."""
        if now < self.quiet_until:
            return [], self
        groups, first, last = self.by_second, _second_of(self.quiet_until), _second_of(now)
        # After a long lull, there are fewer groups to look at than seconds.
        seconds = range(first, last + 1) if last - first < len(groups) else groups.keys()
        near = [
            (at, owner)
            for second in seconds
            if second <= last
            for owner, at in groups.get(second, _NOBODY).items()
        ]
        passed, rest = sorted(each for each in near if each[0] <= now), self
        for at, owner in passed:
            rest = rest.removing(owner, at)
        next_second = datetime.fromtimestamp(last + 1, UTC) if rest.by_second else NEVER
        quiet_until = min((at for at, _ in near if at > now), default=next_second)
        return [owner for _, owner in passed], Deadlines(rest.by_second, quiet_until)


def _second_of(at: datetime) -> int:
    return int(at.timestamp())
