"""Parsing JSON from users: within limits, and refusing what could be silently misread.

The standard parser would keep the last of two equal names, and would take NaN for a number.
"""

import json
import math
import re
from itertools import islice
from typing import Any

from app.errors import InvalidRequest, MalformedRequest
from app.syntax_hints import hint_for_json

LARGEST_DOCUMENT = 2**20  # bytes
DEEPEST_NESTING = 32
MOST_VALUES = 50_000  # A mebibyte of tiny values would take seconds to validate.
LONGEST_NUMBER = 100  # digits

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{](?:\s*+[\]}])?|[\]},]', re.DOTALL)
# Each value has at most four tokens: a name, two brackets and a comma. A text with more is not
# JSON, and is left for the parser to refuse.
_MOST_TOKENS = 4 * (MOST_VALUES + 1)


def parse_json(text: str) -> Any:
    """Return the document in `text`. Blank text counts as an empty object."""
    if not text.strip(" \t\r\n"):
        return {}
    check_json_limits(text)
    try:
        return json.loads(
            text, parse_int=_integer, parse_constant=_refuse_constant, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        hint = hint_for_json(text, error.pos)
        cause = f"at line {error.lineno}, column {error.colno}, {hint}" if hint else error
        raise MalformedRequest(f"This is not JSON: {cause}.") from None


def check_json_limits(text: str) -> None:
    """Raise `InvalidRequest` if the JSON is nested too deeply, or has too many values.

    Counting brackets and commas clears most documents at once. The others are scanned for strings,
    brackets and commas, up to the first limit that they pass. Checking the parsed document would
    be simpler. But the parser overflows the stack on deep nesting without saying in which field,
    and on a mebibyte of tiny values it blocks the event loop three to five times as long.
    """
    brackets = text.count("[") + text.count("{")
    if brackets <= DEEPEST_NESTING and brackets + text.count(",") <= MOST_VALUES:
        return
    depth, values, field = 0, 0, "body"
    for match in islice(_TOKEN.finditer(text), _MOST_TOKENS):
        token = match[0]
        if token[0] == '"':
            field = token[1:-1][:100] if depth == 1 else field
        elif token in "]}":
            depth -= 1
        elif token == ",":
            values += 1
        elif depth == DEEPEST_NESTING:
            raise InvalidRequest({field: f"is nested more than {DEEPEST_NESTING} levels deep"})
        elif token in "[{":  # An empty list or object is one token, and holds no value.
            depth, values = depth + 1, values + 1
        if values > MOST_VALUES:
            raise InvalidRequest({"body": f"has more than {MOST_VALUES} values"})


def _integer(digits: str) -> float:
    """Convert an integer. An overlong one becomes infinity, which validation refuses by field."""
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
