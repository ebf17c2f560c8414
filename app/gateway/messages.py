"""Calls and replies in the panel's protocol. They carry secrets, so none is stored or logged."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

from fastapi import Response

from app.panel import parsing
from app.panel.parsing import Garbled
from app.panel.records import PanelServer
from app.panel.transport import LOOP_CODE
from app.placement.ports import Allocation
from app.provisioning.calls import AFTER_SILENCE
from app.values import scrubbed

# Pterodactyl passes Wings' own status on, even 401 or 429; Pelican makes every failure a 500.
_WINGS_FAILED = ("DaemonConnectionException", "ConnectionException", "RequestException")
METHOD_OVERRIDE = b"x-http-method-override"
_OF_A_WRITE = (b"content-type", METHOD_OVERRIDE)

Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True, slots=True)
class Call:
    method: str
    path: str  # after /api/application
    query: bytes = field(default=b"", repr=False)
    headers: Headers = field(default_factory=list, repr=False)
    body: bytes = field(default=b"", repr=False)
    caller: str = ""  # its address, which the panel checks against the key's allow-list

    def header(self, name: bytes) -> bytes:
        return next((value for key, value in self.headers if key == name), b"")

    def with_header(self, name: bytes, value: bytes) -> "Call":
        others = [header for header in self.headers if header[0] != name]
        return replace(self, headers=[*others, (name, value)])

    def reading(self, path: str, query: bytes = b"") -> "Call":
        """A GET with this caller's key and address."""
        headers = [header for header in self.headers if header[0] not in _OF_A_WRITE]
        return Call("GET", path, query, headers, caller=self.caller)


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = field(repr=False)
    headers: Headers = field(default_factory=lambda: [(b"content-type", b"application/json")])
    delivery: Literal["answered", "never_sent", "unanswered"] = "answered"

    @cached_property
    def document(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    @property
    def error_code(self) -> str | None:
        """None if it is not one of the panel's own errors."""
        try:
            return str(self.document["errors"][0]["code"])
        except (LookupError, TypeError):
            return None

    @property
    def is_a_list(self) -> bool:
        return self.status == 200 and isinstance(self.document, dict) and "data" in self.document

    @property
    def is_refusal(self) -> bool:
        """Whether it says no, rather than "not now". The panel redirects those who want no JSON."""
        return 300 <= self.status < 500 and self.status != 429

    @property
    def is_not_found(self) -> bool:
        return (self.status, self.error_code) == (404, "NotFoundHttpException")

    @property
    def look_up_in(self) -> timedelta | None:
        refused = 400 <= self.status < 500 and not self.blames_wings
        if self.server or refused or self.delivery == "never_sent" or self.error_code == LOOP_CODE:
            return None
        is_the_panels = self.delivery == "answered" and (self.error_code or self.status < 400)
        return timedelta(0) if is_the_panels else AFTER_SILENCE

    @property
    def blames_wings(self) -> bool:
        return self.error_code in _WINGS_FAILED

    @property
    def refuses_a_port(self) -> bool:
        """Whether the ports are all that the panel has against the order."""
        return {name.partition(".")[0] for name in self._invalid_fields} == {"allocation"}

    def refused_among(self, sent: Sequence[Allocation]) -> list[Allocation]:
        """Those of an order's ports, the primary one first, that the panel objects to.

        If it names none by its place, any may be at fault.
        """
        names = ["allocation.default", *(f"allocation.additional.{n}" for n in range(len(sent)))]
        refused = self._invalid_fields
        named = [port for port, name in zip(sent, names, strict=False) if name in refused]
        return named or list(sent)

    @property
    def _invalid_fields(self) -> set[str]:
        try:
            return {str(error["meta"]["source_field"]) for error in self.document["errors"]}
        except (LookupError, TypeError):
            return set()

    @cached_property
    def server(self) -> PanelServer | None:
        if not 200 <= self.status < 300:
            return None
        try:
            return parsing.record(PanelServer, self.document, "server")
        except Garbled:
            return None

    def as_failure(self) -> "Reply":
        """This, unless it is a 200 from a login page, which a module would take for success."""
        if self.status >= 300:
            return self
        detail = "Roost got an answer that is not the panel's. Check ROOST_PANEL_URL."
        return Rejection(502, "HttpException", detail).to_reply()

    def to_response(self) -> Response:
        response = Response(self.body, self.status)
        response.raw_headers += self.headers
        return response


class Rejection(Exception):
    """An answer of Roost's own, in the shape of the panel's errors."""

    def __init__(self, status: int, code: str, detail: str, **meta: str) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail, self.meta = status, code, scrubbed(detail), meta

    @classmethod
    def invalid(cls, source_field: str, rule: str, detail: str) -> "Rejection":
        return cls(422, "ValidationException", detail, source_field=source_field, rule=rule)

    def to_reply(self) -> Reply:
        error: dict[str, object] = {
            "code": self.code,
            "status": str(self.status),
            "detail": self.detail,
        }
        if self.meta:
            error["meta"] = self.meta
        reply = Reply(self.status, json.dumps({"errors": [error]}).encode())
        if self.status == 503:
            reply.headers.append((b"retry-after", b"5"))
        return reply
