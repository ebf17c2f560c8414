"""Having the panel prove a caller's key, before Roost reads the body or does any other work."""

import asyncio
import hashlib
import time
from dataclasses import replace

from app.gateway.messages import Call, Rejection, Reply
from app.gateway.upstream import Upstream
from app.web.admission import MOST_REQUESTS

REMEMBERED_SECONDS = 10
MOST_WAITING = MOST_REQUESTS * 9 // 10  # The other places are kept for callers with a proved key.


class KeyCheck:
    """Asks the panel for one row of a list, with the caller's key and address.

    Any customer can make a panel key, and gets a 404 with it for a record that does not exist. So
    only a list proves that a key is an administrator's. Callers who bring the same key from the
    same address share one question, and a yes is remembered for a few seconds. That lets in nobody
    whom the panel would not: it still judges each write, and is asked again before any refusal of
    Roost's own (see `trial.py`).

    Strangers get the panel's refusal with their body unread, so an unfinished one holds nothing.
    If too many wait for the panel's answer, the one who has waited longest is turned away, which
    leaves room for an order that comes after a flood.
    """

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._proved_until: dict[bytes, float] = {}
        self._questions: dict[bytes, asyncio.Task[Reply | None]] = {}
        self._waiting: dict[asyncio.Timeout, bytes] = {}  # longest first

    async def failure(self, call: Call) -> Reply | None:
        """None if the key is good. Otherwise the panel's answer, or why there was none."""
        caller = _fingerprint(call)
        if time.monotonic() < self._proved_until.get(caller, 0):
            return None
        if caller not in self._questions:
            self._questions[caller] = asyncio.create_task(self._ask(call, caller))
        try:
            return await self._wait_for_answer(caller)
        except TimeoutError:
            detail = "Too many callers are waiting for the panel to check their keys. Try again."
            raise Rejection(503, "HttpException", detail) from None

    async def _wait_for_answer(self, caller: bytes) -> Reply | None:
        if len(self._waiting) >= MOST_WAITING:
            longest = next(iter(self._waiting))
            del self._waiting[longest]
            longest.reschedule(0)
        question = self._questions[caller]
        async with asyncio.timeout(None) as patience:
            self._waiting[patience] = caller
            try:
                return await asyncio.shield(question)
            finally:
                self._waiting.pop(patience, None)
                is_over = question.done() or caller not in self._waiting.values()
                if is_over and self._questions.get(caller) is question:
                    del self._questions[caller]
                    question.cancel()

    async def _ask(self, call: Call, caller: bytes) -> Reply | None:
        try:
            reply = await self._upstream.send(call.reading(_list_of(call), b"per_page=1"))
            is_good = reply.is_a_list
            if reply.status == 403 and call.method != "GET":  # It may write, yet not read.
                empty_order = replace(call.reading("/servers"), method="POST")
                reply = await self._upstream.send(empty_order)
                is_good = reply.status == 422
        except Rejection as failure:
            return failure.to_reply()
        if not is_good:
            return reply.as_failure()
        now = time.monotonic()
        self._proved_until = {each: end for each, end in self._proved_until.items() if end > now}
        self._proved_until[caller] = now + REMEMBERED_SECONDS
        return None


def _list_of(call: Call) -> str:
    return "/nodes" if call.path.startswith("/nodes") else "/servers"


def _fingerprint(call: Call) -> bytes:
    """All that the panel's answer depends on. It is hashed, so that no key is kept."""
    parts = call.header(b"authorization"), call.header(b"accept"), call.caller, _list_of(call)
    return hashlib.sha256(repr(parts).encode()).digest()
