"""What a buyer asks, and what comes back."""

from dataclasses import dataclass
from typing import Any

from benchmarks.soak.ledger.room import Span

Document = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    body: Document | None = None
    key: str | None = None  # the Idempotency-Key
    admin: bool = False
    gateway: bool = False  # It is sent with a panel key.
    needs_panel: bool = False  # It must be refused while the panel's figures are stale.
    served_until: float = 0  # Until its hold's deadline, it must not be.

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


@dataclass(frozen=True, slots=True)
class Reply:
    """To one attempt."""

    status: int
    document: Document
    span: Span

    @property
    def code(self) -> str | None:
        return self.document.get("code")

    @property
    def panel_code(self) -> str | None:
        """Of an error in the panel's shape."""
        return next((error["code"] for error in self.document.get("errors", ())), None)


@dataclass(frozen=True, slots=True)
class Answer:
    """To a request, however many attempts it took. No attempt is still under way."""

    reply: Reply
    span: Span  # from the first attempt on
    doubted: bool  # An earlier attempt may have been carried out.
