"""Loopback ports for servers that are told which one to listen on."""

import socket
import sys
from collections import deque

MOST_KEPT = 200  # far more than are in use at once

_kept: deque[socket.socket] = deque()


def free_port() -> int:
    """Linux lets a server listen on a port that is kept bound, yet deals it to nobody else.

    Without that, another process could take it while the server starts, or restarts.
    """
    keeper = socket.socket()
    keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    keeper.bind(("127.0.0.1", 0))
    port: int = keeper.getsockname()[1]
    _kept.append(keeper)
    if len(_kept) > MOST_KEPT or sys.platform != "linux":
        _kept.popleft().close()
    return port
