"""Replies with a list that may be too long to make in one go.

A page of 1,000 items is usually under a mebibyte, but every field at its limit makes it sixty. So
the items are read a few at a time and written one by one, with pauses for other requests. A reply
that stays small is sent whole, and any error gets its proper status. One that grows large is sent
as it is made; a failure after that breaks the connection, which the caller sees as one.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from app.background import paced

LARGEST_WHOLE = 2**21  # bytes
PIECE = 2**18  # bytes
MEDIA_TYPE = "application/json"

Position = TypeVar("Position")
# Reads up to so many items from a position, and says where the next would start.
Read = Callable[[Position, int], Awaitable[tuple[Iterable[object], Position]]]


class Page(Generic[Position]):
    """Up to `limit` items, of which no more than `step` are in memory at once."""

    def __init__(self, read: Read[Position], start: Position, *, limit: int, step: int) -> None:
        self._read, self._limit, self._step = read, limit, step
        self.position = start  # after the items that have been read; None at the end of a list

    async def __aiter__(self) -> AsyncIterator[object]:
        left = self._limit
        while left:
            wanted = min(left, self._step)
            items, self.position = await self._read(self.position, wanted)
            async for item in paced(items):
                left, wanted = left - 1, wanted - 1
                yield item
            if wanted or self.position is None:
                return


async def long_reply(
    items: AsyncIterable[object], rest: Callable[[], object] = dict, *, name: str = "items"
) -> Response:
    """An object with the list `name`, and then the fields of `rest`, which is called last."""
    pieces, first = _pieces(items, rest, name), bytearray()
    async for piece in pieces:
        first += piece
        if len(first) > LARGEST_WHOLE:
            return StreamingResponse(_joined(bytes(first), pieces), media_type=MEDIA_TYPE)
    return Response(bytes(first), media_type=MEDIA_TYPE)


async def _pieces(
    items: AsyncIterable[object], rest: Callable[[], object], name: str
) -> AsyncIterator[bytes]:
    piece, comma = bytearray(b"{%b:[" % to_json(name)), b""
    async for item in items:
        piece += comma + to_json(item)
        comma = b","
        if len(piece) > PIECE:
            yield bytes(piece)
            piece.clear()
    fields = to_json(rest())[1:-1]
    yield b"%b]%b%b}" % (bytes(piece), b"," if fields else b"", fields)


async def _joined(first: bytes, others: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for piece in others:
        yield piece
