"""A cluster that lasts no longer than the process that asked for it."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.db.embedded.sharing import embedded_cluster
from app.errors import SetupError

_IMPORT_ROOT = Path(__file__).parents[3]


@contextmanager
def throwaway_cluster(*, durable: bool = True) -> Iterator[str]:
    """Start an empty cluster and give its URL. Without `durable` it never waits for the disk."""
    try:
        data_dir = Path(tempfile.mkdtemp(prefix="roost-"))
    except OSError as error:
        raise SetupError(
            f"Roost cannot make a temporary folder ({error}): set TMPDIR to one that it can write."
        ) from error
    janitor = subprocess.Popen(
        [sys.executable, "-m", "app.db.embedded.janitor", data_dir],
        cwd=_IMPORT_ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with embedded_cluster(data_dir, durable=durable) as url:
            yield url
    finally:
        janitor.communicate(b"\n")
