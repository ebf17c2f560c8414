"""Asking the panel what it thinks of a write, without letting it carry the write out.

Before Roost refuses a call, the caller must hear anything that the panel has against it: a key
that may not write, or an invalid field. The panel has no dry run, and its rules differ between
versions and forks. But it checks the key first, and then reports every broken rule at once. So
Roost sends a trial: a copy of the call that is spoiled in several fields, each of which Roost has
found in order and each of which is enough to make it fail. The errors about those fields are
struck from the answer. Whatever remains is what the call itself would have got.
"""

import asyncio
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import structlog

from app.gateway.form import Form
from app.gateway.messages import Call, Rejection, Reply
from app.gateway.parsing import as_amount
from app.gateway.upstream import Upstream
from app.panel.records import PanelServer
from app.placement.sizes import RESOURCES

LONGEST_NAME = 255
TRIAL_SECONDS = 2.5  # A refusal must not wait long on a busy panel: WHMCS allows five in all.

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Trial:
    call: Call
    spoiled: Collection[str] = ()  # the fields, by dotted path

    @classmethod
    def of_create(cls, form: Form, *, deploy_is_valid: bool) -> "Trial":
        """It lacks its name, and also its `deploy` if the panel need not judge that."""
        spoiled, name = ["deploy", "allocation"] if deploy_is_valid else [], form.get("name")
        if isinstance(name, str) and len(name) > LONGEST_NAME:  # It stays too long, trimmed or not.
            return cls(form.changed({"name": "x" * len(name)}, without=spoiled), spoiled)
        if isinstance(name, str):  # Any other is missing or invalid as it is.
            spoiled.append("name")
        return cls(form.changed({}, without=spoiled), spoiled)

    @classmethod
    def of_build(cls, form: Form, server: PanelServer) -> "Trial":
        """It lacks its amounts and its present port, and asks to add a port that is no number."""
        amounts = (*RESOURCES, *(f"limits.{name}" for name in RESOURCES))
        left_out = [path for path in amounts if as_amount(form.get(path)) is not None]
        if server.allocation and str(form.get("allocation")) == str(server.allocation):
            left_out.append("allocation")
        added = form.members("add_allocations")
        if added is None and form.has("add_allocations"):  # invalid as it is
            return cls(form.changed({}, without=left_out), left_out)
        added = [*(added or ()), "trial"]
        call = form.changed({"add_allocations": added}, without=left_out)
        return cls(call, [*left_out, f"add_allocations.{len(added) - 1}"])

    @classmethod
    def of_malformed(cls, call: Call) -> "Trial":
        """Its body is not JSON to any parser, however lenient, and it has no other fields."""
        return cls(replace(call, query=b"", body=call.body + b"!"))

    async def objection(self, upstream: Upstream) -> Reply | None:
        """The panel's refusal of the call. None if it has none, or cannot say just now."""
        try:
            async with asyncio.timeout(TRIAL_SECONDS):
                reply = await upstream.send(self.call.with_header(b"accept", b"application/json"))
        except (Rejection, TimeoutError):
            return None
        if reply.server and self.call.method == "POST":
            log.error("The panel made a server from a trial, which has no name.")
            return reply  # The caller must know, or it would order the server again.
        if not reply.is_refusal:
            return None
        if reply.error_code != "ValidationException":
            return reply
        errors = [each for each in reply.document["errors"] if not self._has_caused(each)]
        if not errors:
            return None
        if len(errors) == len(reply.document["errors"]):
            return reply
        document = reply.document | {"errors": errors}
        return replace(reply, body=json.dumps(document, separators=(",", ":")).encode())

    def _has_caused(self, error: Any) -> bool:
        try:
            field = f"{error['meta']['source_field']}."
        except (LookupError, TypeError):
            return False
        return any(field.startswith(f"{path}.") for path in self.spoiled)
