"""One line an event, on standard error: readable on a terminal, JSON anywhere else."""

import json
import logging
import sys

import structlog

_ENCODER = json.JSONEncoder(default=repr)  # `json.dumps` would make one for each line


def _to_json(line: object, **_: object) -> str:
    return _ENCODER.encode(line)


def configure_logging(level: int = logging.INFO) -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # Plain tracebacks only: the pretty ones print local variables, and with them keys.
        structlog.processors.format_exc_info,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(_to_json)
    )
    structlog.configure(
        processors=[*stamps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamps)
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[libraries], force=True)
    # The pool prints a traceback for each connection that an outage breaks; Roost says it once.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    # Apprise quotes the URLs that fail, and they are secrets.
    logging.getLogger("apprise").disabled = True
