"""How clients reach a cluster: through the Unix socket in its folder, and no other way."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from app.db.embedded.locks import locked

ROLE = DATABASE = "roost"
PORT = 5432  # Only names the socket.
SOCKET = f".s.PGSQL.{PORT}"

# A socket's whole path has 103 bytes on macOS, and clients split a host at commas and colons.
_USABLE_AS_HOST = re.compile(r"[\w ./-]{1,88}", re.ASCII)


@contextmanager
def socket_folder(cluster: Path) -> Iterator[Path]:
    """The cluster's folder or, where clients cannot use that path, a private link to it."""
    if _USABLE_AS_HOST.fullmatch(str(cluster)):
        yield cluster
        return
    # Not TMPDIR, which may be as awkward. systemd's cleaner spares a locked folder.
    with TemporaryDirectory(prefix="roost-socket-", dir="/tmp") as private, locked(Path(private)):
        link = Path(private, "cluster")
        link.symlink_to(cluster)
        yield link


def database_url(folder: Path) -> str:
    return f"postgresql://{ROLE}@/{DATABASE}?host={quote(str(folder), safe='')}&port={PORT}"


def is_listening(cluster: Path) -> bool:
    with socket_folder(cluster) as folder, socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(folder / SOCKET)) == 0
