"""Requests and replies, free of the HTTP server that carries them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

API_ROOT = "/api/application"

Document = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    """One line of the request log. `path` is relative to the API root; `at` is monotonic."""

    method: str
    path: str
    query: dict[str, str]
    at: float
    body: Document = field(default_factory=dict)
    content: bytes = b""  # the body as it was sent
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class Reply:
    """With `cut_off`, the whole length is announced, half is sent and the connection drops."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_off: bool = False

    @classmethod
    def json(cls, status: int, document: Any, headers: Mapping[str, str] | None = None) -> Self:
        body = json.dumps(document, separators=(",", ":")).encode()
        return cls(status, body, {"Content-Type": "application/json", **(headers or {})})

    @property
    def document(self) -> Any:
        """A fresh parse of the body: edit it, then pass it to `Reply.json`."""
        return json.loads(self.body)


def nested_fields(pairs: Iterable[tuple[str, str]]) -> Document:
    """Read names such as `limits[memory]` and `tags[]` as PHP does, into nested arrays."""
    fields: Document = {}
    for name, value in pairs:
        array, (*outer, innermost) = fields, name.replace("]", "").split("[")
        for key in outer:
            inner = array.get(key)
            array[key] = array = inner if isinstance(inner, dict) else {}
        array[innermost or str(len(array))] = value
    return fields


class Query:
    """A query string as PHP reads it: brackets make arrays, and a repeated name keeps its last."""

    _BRACKETED = re.compile(r"([^\[]+)\[([^\]]*)\]")

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        pairs = list(pairs)
        self.nested = nested_fields(pairs)
        self.flat: dict[str, str] = {}
        self.values: dict[str, str | dict[str, str]] = {}
        for name, value in pairs:
            self.flat[name] = value
            if bracketed := self._BRACKETED.fullmatch(name):
                array = self.values[bracketed[1]] = self.array(bracketed[1])
                array[bracketed[2] or str(len(array))] = value
            else:
                self.values[name] = value

    def text(self, name: str) -> str:
        value = self.values.get(name)
        return value if isinstance(value, str) else ""

    def array(self, name: str) -> dict[str, str]:
        value = self.values.get(name)
        return value if isinstance(value, dict) else {}

    def words(self, name: str) -> list[str]:
        """Read `name=a,b` or `name[]=a&name[]=b`."""
        words = self.array(name).values() or self.text(name).split(",")
        return [word.strip() for word in words if word.strip()]


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    origin: str
    path: str
    query: Query
    headers: Mapping[str, str]
    body: Document
    content: bytes
    is_malformed: bool = False  # It says that it is JSON, and is not.

    @property
    def fields(self) -> Document:
        """The query supplies the fields that the body lacks."""
        return self.query.nested | self.body

    @property
    def caller(self) -> str:
        """As behind a web server that believes X-Forwarded-For."""
        return self.headers.get("x-forwarded-for", "127.0.0.1")

    @property
    def bearer_token(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @property
    def wants_json(self) -> bool:
        """Only the first type counts, and a vendor's `+json` type will do."""
        preferred = self.headers.get("accept", "").split(",")[0].lower()
        return "/json" in preferred or "+json" in preferred
