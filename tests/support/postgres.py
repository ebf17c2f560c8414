"""Postgres servers of a test's own on loopback ports, for what the shared cluster cannot show."""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from app.db.embedded.account import hand_over, run_unprivileged
from app.db.embedded.programs import programs_folder
from benchmarks.ports import free_port
from tests.support.certificates import self_signed


class Postgres:
    def __init__(self, folder, programs):
        self.folder, self._programs, self.port = folder, programs, free_port()
        self.address = f"127.0.0.1:{self.port}"

    def run(self, program, *arguments, check=True):
        command = [self._programs / program, *arguments]
        done = run_unprivileged(command, data=str(self.folder), stdout=subprocess.DEVNULL)
        assert not (check and done.returncode), command

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self.run("pg_ctl", "start", "--options", options, "--log", self.folder / "log")

    def crash(self, check=True):
        self.run("pg_ctl", "stop", "--mode=immediate", check=check)


@contextmanager
def primary_and_standby():
    """Yield a primary that offers TLS, a standby that follows it, and their certificate."""
    with ExitStack() as stack:
        home, programs = Path(stack.enter_context(tempfile.TemporaryDirectory())), programs_folder()
        certificate, key = self_signed(home)
        hand_over(home)
        primary, standby = (Postgres(home / name, programs) for name in ("primary", "standby"))
        for server in (primary, standby):
            stack.callback(server.crash, check=False)
        primary.run("initdb", "--username=roost", "--auth=trust", "--encoding=UTF8", "--no-sync")
        with (primary.folder / "postgresql.conf").open("a") as settings:
            settings.write(f"ssl = on\nssl_cert_file = '{certificate}'\nssl_key_file = '{key}'\n")
        primary.start()
        source = f"--dbname=postgresql://roost@{primary.address}"
        options = "--write-recovery-conf", "--checkpoint=fast", "--no-sync"
        standby.run("pg_basebackup", source, *options, f"--pgdata={standby.folder}")
        standby.start()
        yield primary, standby, certificate
