"""Creating, starting and stopping one cluster. Callers take turns: see `sharing`."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from app.db.disk import is_nearly_full
from app.db.embedded.account import hand_over, is_root, run_unprivileged
from app.db.embedded.address import DATABASE, PORT, ROLE, SOCKET, is_listening
from app.db.embedded.locks import locked, opened, try_lock
from app.db.embedded.programs import programs_folder
from app.errors import SetupError

PATIENCE_SECONDS = 120

_SETTINGS = f"""
# Roost connects through a socket in this folder, which no other user can enter.
listen_addresses = ''
port = {PORT}
unix_socket_directories = '.'
unix_socket_permissions = 0700
cluster_name = 'roost'
max_connections = 200
log_checkpoints = off
"""
_NOT_DURABLE = "fsync = off\nfull_page_writes = off\n"


class Cluster:
    """Every Postgres process inherits a lock on the folder that it works in.

    That lock tells whether any is alive, which a pid cannot: it may be a zombie's, or reused.
    """

    def __init__(self, data_dir: Path) -> None:
        self.home = data_dir / "postgres"
        self.folder = self.home / "cluster"
        self.log = self.home / "postgres.log"

    def create_if_missing(self, *, durable: bool) -> None:
        if self.folder.exists():
            return
        programs = programs_folder()
        draft = self.discard_draft()
        draft.mkdir()
        hand_over(draft)
        options = [f"--username={ROLE}", "--auth-local=trust", "--auth-host=reject"]
        options += ["--encoding=UTF8", "--locale=C", "--no-instructions"]
        options += [] if durable else ["--no-sync"]
        self._run(draft, programs / "initdb", *options)
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS if durable else _SETTINGS + _NOT_DURABLE)
        single_user = ["--single", "-c", "exit_on_error=on", "postgres"]
        self._run(draft, programs / "postgres", *single_user, sql=f"CREATE DATABASE {DATABASE}")
        draft.rename(self.folder)

    def discard_draft(self) -> Path:
        """Clear the place where a cluster is built, once an orphaned initdb has let go of it."""
        draft = self.home / "draft"
        with suppress(FileNotFoundError), locked(draft):
            shutil.rmtree(draft)
        return draft

    def start_if_stopped(self) -> None:
        if self._is_running():
            return
        pg_ctl = self._pg_ctl()
        hand_over(self.folder)
        for stale in ("postmaster.pid", f"{SOCKET}.lock"):
            (self.folder / stale).unlink(missing_ok=True)
        self._run(self.folder, pg_ctl, "start", "--silent", f"--timeout={PATIENCE_SECONDS}")

    def stop_if_running(self) -> None:
        if self.folder.exists() and self._is_running():
            options = ["--mode=fast", "--silent", f"--timeout={PATIENCE_SECONDS}"]
            self._run(self.folder, self._pg_ctl(), "stop", *options, lock=False)

    def _is_running(self) -> bool:
        """Wait out a start, a stop or the last processes of a crash, then answer."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if not is_listening(self.folder):
                with opened(self.folder) as folder:
                    if try_lock(folder):
                        return False
            elif self._is_ready():
                return True
            time.sleep(0.05)
        raise SetupError(
            f"Postgres in {self.folder} neither answers nor exits: "
            f"see {self.log}, end its processes and try again."
        )

    def _is_ready(self) -> bool:
        try:
            return (self.folder / "postmaster.pid").read_bytes().split()[-1:] == [b"ready"]
        except FileNotFoundError:
            return False

    def _pg_ctl(self) -> Path:
        try:
            major = int((self.folder / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise SetupError(
                f"{self.folder} is not a whole Postgres cluster: "
                "restore it from a backup, or remove it to start empty."
            ) from None
        return programs_folder(major) / "pg_ctl"

    def _run(
        self, folder: Path, program: Path, *arguments: str, sql: str = "", lock: bool = True
    ) -> None:
        with (locked if lock else opened)(folder) as descriptor, self.log.open("a+b") as log:
            start = log.tell()
            # By way of the descriptor, Postgres reaches its folder even inside root's home.
            data = f"/proc/self/fd/{descriptor}" if is_root() else str(folder)
            result = run_unprivileged(
                [program, *arguments],
                data=data,
                pass_fds=[descriptor],
                input=sql.encode(),
                stdout=log,
                stderr=log,
            )
            if result.returncode:
                log.seek(start)
                reason = _reason(log.read().decode(errors="replace"))
                if is_nearly_full(self.home):  # Then Postgres could not log why.
                    reason = f"the disk of {self.home} is full"
                raise SetupError(
                    f"Postgres's {program.name} failed ({reason}): "
                    f"mend what {self.log} reports, or set ROOST_DATABASE_URL."
                )


def _reason(output: str) -> str:
    """The first fatal error in a program's output, or else its last line."""
    if error := re.search(r"(?:FATAL|PANIC|error): +(.+)", output):
        return error[1]
    return output.strip().rpartition("\n")[2] or "no message"
