"""JSON from users: bounded in depth, and with nothing in it that could be silently misread."""

import json
import math
import re
from typing import Any

from app.errors import InvalidRequest, MalformedRequest

DEEPEST_NESTING = 32
LONGEST_NUMBER = 100  # digits

_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*+)"?|([\[{])|([\]}])', re.DOTALL)


def parse_json(text: str) -> Any:
    """No text at all is an empty object."""
    if not text.strip():
        return {}
    _refuse_deep_nesting(text)
    try:
        return json.loads(
            text, parse_int=_integer, parse_constant=_refuse_constant, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        raise MalformedRequest(f"This is not JSON: {error}.") from None


def _refuse_deep_nesting(text: str) -> None:
    """Checked before parsing, which would overflow the stack and could not say where."""
    if text.count("[") + text.count("{") <= DEEPEST_NESTING:
        return
    depth, field = 0, "body"
    for string, opening, closing in (token.groups() for token in _TOKEN.finditer(text)):
        depth += bool(opening) - bool(closing)
        if depth == 1 and string:
            field = string[:100]
        if depth > DEEPEST_NESTING:
            raise InvalidRequest({field: f"is nested more than {DEEPEST_NESTING} levels deep"})


def _integer(digits: str) -> float:
    """Python will not convert thousands of digits. As infinity, its field refuses it by name."""
    return int(digits) if len(digits) <= LONGEST_NUMBER else math.inf


def _refuse_constant(name: str) -> None:
    raise MalformedRequest(f"This is not JSON: it has {name} for a number.")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = set()
        for name, _ in pairs:
            if name in seen:
                raise InvalidRequest({name[:100]: "is given twice"})
            seen.add(name)
    return members
