"""One read for all the callers who want the same thing at the same time."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class SharedReads(Generic[Key, Value]):
    """Not a cache: every answer comes from a read that began after its caller asked."""

    def __init__(self, read: Callable[[Key], Awaitable[Value]]) -> None:
        self._read = read
        self._waiting: dict[Key, list[asyncio.Future[Value]]] = {}  # for each key's next read
        self._readers: set[asyncio.Task[None]] = set()

    def get(self, key: Key) -> Awaitable[Value]:
        if key not in self._waiting:
            self._waiting[key] = []
            reader = asyncio.create_task(self._serve(key), context=contextvars.Context())
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
        answer = asyncio.get_running_loop().create_future()
        self._waiting[key].append(answer)
        return answer

    async def _serve(self, key: Key) -> None:
        try:
            while answers := self._waiting[key]:
                self._waiting[key] = []
                try:
                    outcome: Value | Exception = await self._read(key)
                except Exception as error:
                    outcome = error
                for answer in answers:
                    settle(answer, outcome)
        finally:
            del self._waiting[key]


def settle(answer: asyncio.Future[Value], outcome: Value | Exception) -> None:
    if answer.done():  # its caller was cancelled
        return
    if isinstance(outcome, Exception):
        answer.set_exception(outcome)
    else:
        answer.set_result(outcome)
