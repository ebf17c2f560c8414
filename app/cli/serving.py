"""Running the service under uvicorn, in one process or in several supervised workers.

Uvicorn's own supervisor is not used, for three reasons. It can run only its own server class, not
`GracefulServer`. Its workers share one listening socket, which spreads connections badly (see
`_worker_listeners`). And its workers outlive a `kill -9` of the supervisor, and keep the port.
"""

import gc
import multiprocessing.connection
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.context import SpawnProcess

import structlog
import uvicorn

from app.errors import SetupError
from app.gateway.upstream import READ_SECONDS, WRITE_SECONDS
from app.logs import configure_logging
from app.main import create_app
from app.monitoring.metrics import SHARED_FOLDER
from app.settings import Settings
from app.web.protocol import BoundedHttp
from app.web.shutdown import GracefulServer

BACKLOG = 2048
RESTART_SECONDS = 1
SHUTDOWN_SECONDS = READ_SECONDS + WRITE_SECONDS + 20  # enough for a call through the gateway
UNREAD_SECONDS = 30  # after which a caller who reads nothing of a reply is disconnected
MOST_OPEN_FILES = 65_536
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None

log = structlog.get_logger()


def bind(host: str, port: int) -> socket.socket:
    """Return a listening socket. Call it before any slow set-up, so that early callers wait."""
    listener = _new_listener(socket.AF_INET6 if ":" in host else socket.AF_INET)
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


def _new_listener(family: socket.AddressFamily) -> socket.socket:
    listener = socket.socket(family)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if sys.platform == "linux":  # Each connection inherits it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class _Worker:
    """What a worker process runs. It is passed by pickling, so secrets stay out of `ps`."""

    settings: Settings
    database_url: str
    listener: socket.socket
    demo: bool

    def run(self) -> None:
        config = uvicorn.Config(
            create_app(self.settings, self.database_url, demo=self.demo),
            lifespan="on",
            http=BoundedHttp,
            ws="none",
            backlog=BACKLOG,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=bool(self.settings.trusted_proxies),
            forwarded_allow_ips=list(self.settings.trusted_proxies),
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        gc.freeze()  # Exempt what has been loaded from garbage collection, to shorten its pauses.
        with suppress(KeyboardInterrupt):
            GracefulServer(config).run(sockets=[self.listener])

    def run_supervised(self) -> None:
        configure_logging()
        threading.Thread(target=_exit_with_supervisor, daemon=True).start()
        self.run()


def _exit_with_supervisor() -> None:
    """Stop this worker when its supervisor dies, so that a new supervisor can have the port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _worker_listeners(first: socket.socket, count: int) -> list[socket.socket]:
    """Return a listening socket for each worker, all on the port of `first`.

    With SO_REUSEPORT, Linux spreads connections over the sockets. With one shared socket, the
    worker that wakes first accepts nearly a whole burst, and keeps those connections. The option
    is set only after `bind` has succeeded without it, so a port that is in use is still an error.
    """
    if sys.platform != "linux":
        return [first] * count
    first.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listeners = [first]
    for _ in range(count - 1):
        listeners.append(another := _new_listener(first.family))
        another.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        another.bind(first.getsockname())
        another.listen(BACKLOG)
    return listeners


def _supervise(workers: list[_Worker]) -> None:
    """Keep a process running for each worker, until a signal's handler raises."""
    running: dict[int, SpawnProcess] = {}
    try:
        while True:
            for slot, worker in enumerate(workers):
                if slot not in running or not running[slot].is_alive():
                    (process := SpawnProcess(target=worker.run_supervised)).start()
                    running[slot] = process
            multiprocessing.connection.wait([process.sentinel for process in running.values()])
            log.warning("A worker has died. Another will take its place.")
            time.sleep(RESTART_SECONDS)
    finally:
        for worker in workers:
            worker.listener.close()  # Otherwise new callers would queue, and nobody accept them.
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.join()


def _allow_many_connections() -> None:
    """The usual limit of 1,024 open files could be used up by callers who have no key."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS has a lower limit than it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))


def serve(
    settings: Settings,
    database_url: str,
    listener: socket.socket,
    workers: int = 1,
    *,
    demo: bool = False,
) -> None:
    for warning in settings.warnings():
        log.warning(warning)
    log.info(f"Roost is serving at {address_of(listener)}")
    _allow_many_connections()
    worker = _Worker(settings, database_url, listener, demo)
    if workers == 1:
        worker.run()
        return
    # Workers count into mapped files, and would die of a signal if those were on a full disk.
    with tempfile.TemporaryDirectory(prefix="roost-metrics-", dir=IN_MEMORY) as folder:
        os.environ[SHARED_FOLDER] = folder
        _supervise([replace(worker, listener=own) for own in _worker_listeners(listener, workers)])
