"""A call's fields, as the panel sees them, and copies of the call with some of them changed.

The panel takes fields from a JSON or URL-encoded body, and those that the body lacks from the
query. Roost must read them from the same places, or an order could get past it unchecked.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from app.gateway.messages import Call, Rejection
from app.values import number

MOST_PAIRS = 1000  # PHP ignores the rest.

_ABSENT = object()
_PHP_SPACES = " \t\n\r\0\v"
_BRACKETED = re.compile(r"([^\[]+)((?:\[[^\]]*\]){1,64}).*", re.DOTALL)

Pairs = list[tuple[str, str]]


class MalformedJson(Rejection):
    def __init__(self) -> None:
        super().__init__(400, "BadRequestHttpException", "Roost cannot read the body as JSON.")


class Form:
    """Fields are named by dotted paths, such as `limits.memory`."""

    def __init__(self, call: Call) -> None:
        kind = call.header(b"content-type").lower()
        self._query = _pairs(call.query)
        self._document: dict[str, Any] | None = None
        self._posted: Pairs = []
        if b"/json" in kind or b"+json" in kind:
            self._document = _json_object(call.body)
        elif kind.startswith(b"multipart/"):
            raise Rejection(415, "HttpException", "Roost cannot read a multipart body: send JSON.")
        else:
            if kind.startswith(b"application/x-www-form-urlencoded") and call.method != "GET":
                self._posted = _pairs(call.body)
            call = replace(call, body=_encoded(self._posted))  # Only what was read is sent on.
        self.call = call
        self._fields = _nested(self._query) | (self._document or _nested(self._posted))

    def has(self, path: str) -> bool:
        return self._find(path) is not _ABSENT

    def get(self, path: str) -> Any:
        """The field's value, with text trimmed. None if it is absent, null or blank."""
        value = self._find(path)
        return None if value is _ABSENT else _trimmed(value)

    def members(self, path: str) -> list[Any] | None:
        """An array's values, or None if it is not one. To PHP, an object is an array too."""
        value = self._find(path)
        if not isinstance(value, dict | list):
            return None
        return list(map(_trimmed, value.values() if isinstance(value, dict) else value))

    def changed(self, values: Mapping[str, Any], *, without: Collection[str] = ()) -> Call:
        """The call with these top-level fields set, and without those paths. The rest is kept."""
        gone = [path.split(".") for path in (*without, *values)]
        query, posted = (_pairs_without(pairs, gone) for pairs in (self._query, self._posted))
        if self._document is None:
            query, body = [*_flattened(values), *query], _encoded(posted)
        else:
            body = json.dumps({**_document_without(self._document, gone), **values}).encode()
        encoded = self.call.query if query == self._query else _encoded(query)
        return replace(self.call, query=encoded, body=body)

    def _find(self, path: str) -> Any:
        value: Any = self._fields
        for key in path.split("."):
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value


def _trimmed(value: Any) -> Any:
    return (value.strip(_PHP_SPACES) or None) if isinstance(value, str) else value


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body.decode() or "{}", parse_constant=int, parse_float=number)
    except (ValueError, RecursionError):
        raise MalformedJson from None
    return document if isinstance(document, dict) else {}


def _document_without(document: dict[str, Any], paths: list[list[str]]) -> dict[str, Any]:
    kept = dict(document)
    for first, *rest in paths:
        if not rest:
            kept.pop(first, None)
        elif isinstance(kept.get(first), dict):
            kept[first] = _document_without(kept[first], [rest])
    return kept


def _pairs(encoded: bytes) -> Pairs:
    first = b"&".join(encoded.split(b"&", MOST_PAIRS)[:MOST_PAIRS])
    return parse_qsl(first.decode(errors="replace"), keep_blank_values=True)


def _encoded(pairs: Pairs) -> bytes:
    return urlencode(pairs).encode()


def _pairs_without(pairs: Pairs, paths: list[list[str]]) -> Pairs:
    def is_kept(keys: list[str]) -> bool:
        return all(keys[: len(path)] != path for path in paths)

    return [(name, value) for name, value in pairs if is_kept(_keys(name))]


def _keys(name: str) -> list[str]:
    """Split `a[b][]` into `a`, `b` and an empty key. PHP turns a name's dots and spaces to `_`."""
    name = name.partition("\0")[0].lstrip(" ")
    match = _BRACKETED.fullmatch(name)
    first, rest = (match[1], match[2][1:-1].split("][")) if match else (name, [])
    return [re.sub(r"[ .\[]", "_", first), *rest]


def _nested(pairs: Pairs) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for position, (name, value) in enumerate(pairs):
        *parents, last = (key or f"[{position}]" for key in _keys(name))  # `[]` appends.
        table = fields
        for key in parents:
            if not isinstance(table.get(key), dict):
                table[key] = {}
            table = table[key]
        table[last] = value
    return fields


def _flattened(values: Mapping[Any, Any], parent: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        name = f"{parent}[{key}]" if parent else key
        if isinstance(value, dict):
            yield from _flattened(value, name)
        elif isinstance(value, list):
            yield from _flattened(dict(enumerate(value)), name)
        else:
            yield name, "" if value is None else str(value)
