"""How two policy documents differ."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple


class Difference(NamedTuple):
    """One key's two values. None means that it is left out."""

    path: tuple[str, ...]
    before: Any
    after: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        if self.path[0] == "plugins":  # Its value may be a secret.
            verb = "set" if self.before is None else "removed" if self.after is None else "changed"
            return f"{self.key}: {verb}"
        return f"{self.key}: {_shown(self.before)} -> {_shown(self.after)}"


def differences(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    old: Any = {} if before is None else before
    new: Any = {} if after is None else after
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}, key=str):
            yield from differences(old.get(key), new.get(key), (*path, str(key)))
    elif old != new:
        yield Difference(path, before, after)


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value)
