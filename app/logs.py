"""One line an event, on standard error: readable on a terminal, JSON anywhere else."""

import json
import logging
import os
import select
from typing import Any

import structlog

STANDARD_ERROR = 2
WAIT_SECONDS = 0.25

_ENCODER = json.JSONEncoder(default=repr)  # `json.dumps` would make one for each line


class _Log:
    """Standard error, but a line that cannot be written is dropped, and counted.

    A full disk, or a pipe that nobody reads any more, must not fail or hold up whoever is logging.
    A reader who is merely slow is waited for briefly. The first line to get through afterwards is
    preceded by one that says how many were lost.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lost = descriptor, 0

    def write(self, line: str) -> None:
        try:
            if self._lost:
                event = f"{self._lost} lines could not be written to this log."
                self._write(f"\n{_to_json({'event': event, 'level': 'warning'})}\n", wait=0)
                self._lost = 0
            self._write(line, wait=WAIT_SECONDS)
        except OSError:
            self._lost += 1

    def flush(self) -> None:
        """Nothing is buffered."""

    def _write(self, text: str, wait: float) -> None:
        rest = text.encode(errors="backslashreplace")
        while rest:
            if not select.select([], [self._descriptor], [], wait)[1]:
                raise TimeoutError
            rest = rest[os.write(self._descriptor, rest[: select.PIPE_BUF]) :]


def _to_json(line: object, **_: object) -> str:
    return _ENCODER.encode(line)


def configure_logging(level: int = logging.INFO) -> None:
    log: Any = _Log(STANDARD_ERROR)
    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # Plain tracebacks only: the pretty ones print local variables, and with them keys.
        structlog.processors.format_exc_info,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if os.isatty(STANDARD_ERROR)
        else structlog.processors.JSONRenderer(_to_json)
    )
    structlog.configure(
        processors=[*stamps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(log),
    )
    libraries = logging.StreamHandler(log)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamps)
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[libraries], force=True)
    # The pool prints a traceback for each connection that an outage breaks; Roost says it once.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    # Apprise quotes the URLs that fail, and they are secrets.
    logging.getLogger("apprise").disabled = True
