"""Running the service under uvicorn."""

import os
import signal
import socket
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog
import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from app.api.protocol import BoundedHttp
from app.errors import SetupError
from app.logs import configure_logging
from app.main import create_app
from app.monitoring.metrics import SHARED_FOLDER
from app.settings import Settings

BACKLOG = 2048
DRAIN_SECONDS = 45  # enough for a call through the gateway

log = structlog.get_logger()


def bind(host: str, port: int) -> socket.socket:
    """Claim the port before any slow set-up. Until the service is up, callers wait."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
        listener.listen(BACKLOG)  # Until then, a second process could bind it too.
    except (OSError, UnicodeError) as error:
        listener.close()
        reason = getattr(error, "strerror", None) or error
        raise SetupError(
            f"Cannot listen on {host}:{port} ({reason}): choose another --port or --host."
        ) from None
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class _Worker:
    """Builds the app in a worker. It is pickled on the way, so secrets stay out of `ps`."""

    settings: Settings
    database_url: str
    supervisor: int
    demo: bool

    def __call__(self) -> FastAPI:
        if os.getpid() != self.supervisor:
            configure_logging()
            threading.Thread(target=self._leave_with_supervisor, daemon=True).start()
        return create_app(self.settings, self.database_url, demo=self.demo)

    def _leave_with_supervisor(self) -> None:
        """After a `kill -9` of the supervisor, orphans would keep the port from its successor."""
        while os.getppid() == self.supervisor:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)


def serve(
    settings: Settings,
    database_url: str,
    listener: socket.socket,
    workers: int = 1,
    *,
    demo: bool = False,
) -> None:
    config = uvicorn.Config(
        _Worker(settings, database_url, os.getpid(), demo),
        factory=True,
        workers=workers,
        lifespan="on",
        http=BoundedHttp,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=list(settings.trusted_proxies),
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    for warning in settings.warnings():
        log.warning(warning)
    log.info(f"Roost is serving at {address_of(listener)}")
    with suppress(KeyboardInterrupt):
        if workers > 1:
            with tempfile.TemporaryDirectory(prefix="roost-metrics-") as folder:
                os.environ[SHARED_FOLDER] = folder
                Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run(sockets=[listener])
