"""Writing a backup: a `pg_dump` archive that only its owner can read."""

import os
import ssl
import subprocess
import tempfile
from pathlib import Path

from app.database_url import DatabaseUrl, url_with
from app.db.connecting import CONNECT_SECONDS
from app.db.embedded import client_program
from app.db.engine import Database
from app.db.prepared import driver_of
from app.errors import SetupError

_DUMP_OPTIONS = ("--format=custom", "--encoding=UTF8", "--no-password")


async def dumpable_version(database: Database) -> int:
    """The server's major version.

    A pooler is refused: `pg_dump` empties its session's `search_path`, and the pooler would hand
    that session to Roost, which would no longer find its tables.
    """
    async with database.autocommit() as connection:
        driver = driver_of(connection)
        if await driver.fetchval("SELECT pg_backend_pid()") != driver.get_server_pid():
            raise SetupError(
                "A backup cannot go through a pooler such as PgBouncer: "
                "for this command, set ROOST_DATABASE_URL to Postgres's own address."
            )
        return driver.get_server_version().major


def write_backup(url: str, server_major: int, path: Path) -> None:
    """Dump the database to `path`. A file that is there is replaced only by a whole backup."""
    pg_dump = client_program("pg_dump", server_major)
    address, password = _for_libpq(DatabaseUrl.parse(url))
    try:
        if path.exists() and not path.is_file():
            raise SetupError(f"{path} is not a file: give the name of the file to write.")
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".roost-backup-", dir=target.parent) as private:
            descriptor, draft = tempfile.mkstemp(dir=private)  # Its mode is 0600.
            with os.fdopen(descriptor, "wb") as file:
                done = subprocess.run(
                    [pg_dump, *_DUMP_OPTIONS, f"--dbname={address}"],
                    env=os.environ | ({"PGPASSWORD": password} if password else {}),
                    stdout=file,
                    stderr=subprocess.PIPE,
                )
                if done.returncode:
                    raise SetupError(f"No backup was made ({complaint_of(done)}).")
                os.fsync(descriptor)
            Path(draft).replace(target)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None


def complaint_of(done: subprocess.CompletedProcess[bytes]) -> str:
    """The first line that a failed program printed."""
    line = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    return line or f"exit code {done.returncode}"


def _for_libpq(url: DatabaseUrl) -> tuple[str, str]:
    """The URL without its secrets, since any user can read a command line; and the password."""
    options = url.options | {
        "host": ",".join(host.name or "" for host in url.hosts),
        "port": ",".join(str(host.port or "") for host in url.hosts),
        "connect_timeout": str(url.connect_seconds or CONNECT_SECONDS),
        "target_session_attrs": "primary",
    }
    if options.get("sslrootcert") == "system":  # libpq knows the word only from version 16 on.
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    options.pop("sslpassword", None)
    password = options.pop("password", "")
    return url_with({name: value for name, value in options.items() if value}), password
