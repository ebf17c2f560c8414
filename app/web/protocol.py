"""Uvicorn's HTTP protocol, with limits that it lacks: header size, time to send, pipelining."""

import asyncio
from typing import Any

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.errors import HeadersTooLarge, MalformedRequest, Refusal, RequestTimeout
from app.web.problems import render

LARGEST_HEAD = 48 * 1024  # bytes of the URL and of the headers' names and values
MOST_HEADERS = 100
ARRIVAL_SECONDS = 30.0  # from a request's first byte to its last
PIECE = 1024  # bytes that are parsed at a time


class _Flow(FlowControl):
    """Reads no more while something that has been read waits to be parsed."""

    unparsed = memoryview(b"")

    def resume_reading(self) -> None:
        if not self.unparsed:
            super().resume_reading()


class BoundedHttp(HttpToolsProtocol):
    """Answers 431 to oversized headers and 408 to a slow request, and closes the connection.

    Size: the URL and headers are measured exactly once they are complete. Headers or trailers that
    never end would be buffered by the parser without limit. So the bytes received since the parser
    last produced anything are counted too, against twice the limit, which allows for separators.

    Time: a timer runs from the connection's start, or from a later request's first byte, until the
    request is complete. If it fires while the delay is Roost's own (reading is paused, or a reply
    is being worked on), it starts again. If a request is half sent and not yet answered, the reply
    is 408. Otherwise the connection is idle, and is closed without a reply.

    Pipelining: uvicorn parses whatever it has read, and a queued request takes a hundred times the
    memory of its text. So parsing stops as soon as one is queued, and goes on when its turn comes.
    """

    flow: _Flow
    _answering: RequestResponseCycle | None = None
    _deadline: asyncio.TimerHandle | None = None
    _arriving = False
    _buffered = 0  # bytes that the parser has taken since it last handed anything on
    _refusal: Refusal | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True  # Uvicorn tells only the last that is queued.
            self._answering.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        flow = self.flow
        flow.unparsed = memoryview(bytes(flow.unparsed) + data if flow.unparsed else data)
        self._parse()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.flow.unparsed and not self.transport.is_closing():
            self._parse()
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def _parse(self) -> None:
        flow = self.flow
        while flow.unparsed and not self.pipeline and not self.transport.is_closing():
            piece, flow.unparsed = flow.unparsed[:PIECE], flow.unparsed[PIECE:]
            self._parse_piece(bytes(piece))
        if flow.unparsed and not self.transport.is_closing():
            flow.pause_reading()

    def _parse_piece(self, data: bytes) -> None:
        self._arriving = True
        self._buffered += len(data)
        super().data_received(data)
        if self._buffered > 2 * LARGEST_HEAD:  # The exact count must wait for the head's end.
            self._refuse(_head_too_large())
        elif self._arriving:
            self._start_timer()

    def on_message_begin(self) -> None:
        self._arriving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum([len(name) + len(value) for name, value in self.headers])
        if size > LARGEST_HEAD or len(self.headers) > MOST_HEADERS:
            self._refusal = _head_too_large()
            raise self._refusal  # This stops the parser, which leads to `send_400_response`.
        self._buffered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._stop_timer()
        # If the reply left before the body had come, uvicorn starts no keep-alive timer. This one
        # then runs in its place.
        self._arriving = self.cycle.response_complete
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal or MalformedRequest("This is not valid HTTP."))

    def _start_timer(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(ARRIVAL_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _time_out(self) -> None:
        self._deadline = None
        cycle = self.cycle
        if self.flow.read_paused or (cycle and not cycle.more_body and not cycle.response_complete):
            self._start_timer()  # The caller is waiting for Roost.
        elif self._arriving and not (cycle and cycle.more_body and cycle.response_started):
            self._refuse(RequestTimeout(f"The request did not arrive in {ARRIVAL_SECONDS:g} s."))
        else:
            self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        if self.transport.is_closing():
            return
        reply = render(refusal, {"Connection": "close"})
        headers = [b"%s: %s\r\n" % header for header in reply.raw_headers]
        self.transport.write(b"".join([STATUS_LINE[refusal.status], *headers, b"\r\n", reply.body]))
        self.transport.close()


def _head_too_large() -> HeadersTooLarge:
    return HeadersTooLarge(
        f"The URL and headers are over the limit of {LARGEST_HEAD // 1024} KiB together, "
        f"or there are more than {MOST_HEADERS} headers."
    )
