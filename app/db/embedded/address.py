"""How clients reach a cluster: through the Unix socket in its folder, and no other way."""

import os
import re
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from app.db.embedded.locks import locked, opened, try_lock

ROLE = DATABASE = "roost"
PORT = 5432  # Only names the socket.
SOCKET = f".s.PGSQL.{PORT}"

# A socket's whole path has 103 bytes on macOS, and clients split a host at commas and colons.
_USABLE_AS_HOST = re.compile(r"[\w ./-]{1,88}", re.ASCII)

_LINKS_HOME = Path("/tmp")  # Not TMPDIR, which may be as awkward as the cluster's own path.
_LINKS_PREFIX = "roost-socket-"


@contextmanager
def socket_folder(cluster: Path) -> Iterator[Path]:
    """The cluster's folder or, where clients cannot use that path, a private link to it."""
    if _USABLE_AS_HOST.fullmatch(str(cluster)):
        yield cluster
        return
    _remove_abandoned_links()
    # The lock marks it as in use, both to Roost and to systemd's cleaner.
    with TemporaryDirectory(None, _LINKS_PREFIX, _LINKS_HOME) as private, locked(Path(private)):
        link = Path(private, "cluster")
        link.symlink_to(cluster)
        yield link


def database_url(folder: Path) -> str:
    return f"postgresql://{ROLE}@/{DATABASE}?host={quote(str(folder), safe='')}&port={PORT}"


def is_listening(cluster: Path) -> bool:
    with socket_folder(cluster) as folder, socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(folder / SOCKET)) == 0


def _remove_abandoned_links() -> None:
    for private in _LINKS_HOME.glob(f"{_LINKS_PREFIX}*"):
        with suppress(OSError), opened(private, os.O_DIRECTORY | os.O_NOFOLLOW) as folder:
            ours = os.fstat(folder).st_uid == os.geteuid()
            # An empty one is new, and about to be locked.
            if ours and any(private.iterdir()) and try_lock(folder):
                shutil.rmtree(private)
