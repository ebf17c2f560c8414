"""Getting a request answered: retry, on the other replica, with the same key."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from benchmarks.soak.ledger.messages import Answer, Reply, Request
from benchmarks.soak.ledger.room import Span
from benchmarks.soak.stage import Replica
from benchmarks.soak.wire import HangUp, HungUp

AT_ONCE = 16  # With more, the leader's reads of the panel starve behind the buyers.
PATIENCE_SECONDS = 3  # Then the other replica is asked as well.
HUNG_UP_SECONDS = 3  # how long Roost may go on with a request whose sender has hung up
LONGEST_PAUSE = 2.0
GIVE_UP_SECONDS = 90
MOST_ERRORS = 4


class Unanswered(Exception):
    """The request may or may not have been carried out."""


class Courier:
    def __init__(self, replicas: Sequence[Replica], hear: Callable[[Request, Reply], None]) -> None:
        self.hang_ups: list[HangUp] = []  # for the next writes
        self.hung_up = self.retries = 0
        self._replicas, self._hear = replicas, hear
        self._lanes = asyncio.Semaphore(AT_ONCE)
        self._turns = count()

    async def ask(self, request: Request) -> Answer:
        """An attempt that was given up on may still be carried out, as by a replica that thaws.

        So the answer is that to an attempt made after all such stragglers have ended.
        """
        stragglers: list[asyncio.Task[Any]] = []
        began, doubted, errors, first = 0.0, False, 0, next(self._turns)
        for retries in count():
            async with self._lanes:
                began = began or time.time()
                is_write = request.method != "GET" and not request.admin
                hang_up = self.hang_ups.pop() if is_write and self.hang_ups else None
                attempt = asyncio.create_task(self._attempt(request, first + retries, hang_up))
                # One second opinion is enough: more would only add to an overload.
                await asyncio.wait([attempt], timeout=None if doubted else PATIENCE_SECONDS)
            if not attempt.done():
                stragglers.append(attempt)
            elif hang_up is HangUp.ONCE_SENT:
                stragglers.append(asyncio.create_task(asyncio.sleep(HUNG_UP_SECONDS)))
            reply = attempt.result() if attempt.done() else None
            if reply and reply.status < 500:
                if not stragglers:
                    return Answer(reply, Span(began, reply.span.end), doubted)
                await asyncio.gather(*stragglers)
                stragglers.clear()
            errors += bool(reply and reply.status == 500)
            if errors == MOST_ERRORS or time.time() > began + GIVE_UP_SECONDS:
                break
            doubted |= not (reply and reply.code == "panel_unavailable")
            self.retries += 1
            await asyncio.sleep(min(0.1 * retries**2, LONGEST_PAUSE))
        raise Unanswered(f"{request} got no answer in {retries + 1} attempts")

    async def try_once(self, request: Request, seconds: float) -> Reply | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._attempt(request, next(self._turns), None)
        return None

    async def _attempt(self, request: Request, turn: int, hang_up: HangUp | None) -> Reply | None:
        serving = [replica for replica in self._replicas if replica.in_service]
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS):
                reply = await serving[turn % len(serving)].wire.send(request, hang_up)
        except OSError as error:
            self.hung_up += isinstance(error, HungUp)
            return None
        self._hear(request, reply)
        return reply
