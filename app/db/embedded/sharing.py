"""One cluster for all of Roost's processes: the first in starts it, the last out stops it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from platformdirs import user_data_path

from app.db.embedded.address import database_url, socket_folder
from app.db.embedded.cluster import Cluster
from app.db.embedded.locks import locked, opened, try_lock
from app.errors import SetupError


def default_data_dir() -> Path:
    return user_data_path("roost")


def cluster_exists(data_dir: Path) -> bool:
    with _explaining_failure(data_dir):
        return Cluster(data_dir.expanduser()).folder.exists()


@contextmanager
def embedded_cluster(data_dir: Path, *, durable: bool = True) -> Iterator[str]:
    """Create, start or join the cluster in `data_dir`, and give its URL."""
    with ExitStack() as stack:
        with _explaining_failure(data_dir):
            cluster = Cluster(Path(os.path.realpath(data_dir.expanduser())))
            _make_private(cluster.home)
            users = stack.enter_context(opened(cluster.home / "users.lock", os.O_CREAT))
            stack.callback(_leave, cluster, users)
            with locked(cluster.home):
                fcntl.flock(users, fcntl.LOCK_SH)
                cluster.create_if_missing(durable=durable)
                cluster.start_if_stopped()
            url = database_url(stack.enter_context(socket_folder(cluster.folder)))
        yield url


def _leave(cluster: Cluster, users: int) -> None:
    if os.fstat(users).st_nlink == 0:
        return  # The folder was deleted. Postgres notices, and a new cluster there is not ours.
    with _explaining_failure(cluster.home.parent), locked(cluster.home):
        # Let go within this turn, or two that leave together could each see the other as staying.
        fcntl.flock(users, fcntl.LOCK_UN)
        if try_lock(users):
            fcntl.flock(users, fcntl.LOCK_UN)
            cluster.stop_if_running()


def _make_private(home: Path) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (owner := home.stat().st_uid) != os.geteuid():
        raise SetupError(
            f"{home} belongs to another user (uid {owner}): "
            "run Roost as that user, or set ROOST_DATA_DIR to a folder of your own."
        )
    home.chmod(0o700)


@contextmanager
def _explaining_failure(data_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Roost cannot keep its database in {data_dir} ({error}): "
            "set ROOST_DATA_DIR to a folder that it can write, or set ROOST_DATABASE_URL."
        ) from error
