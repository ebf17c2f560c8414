"""Writing a backup: a `pg_dump` archive that only its owner can read."""

import os
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from app.db.embedded import client_program
from app.db.engine import Database
from app.db.prepared import driver_of
from app.errors import SetupError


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
    address, password = _split_password(url)
    try:
        if path.exists() and not path.is_file():
            raise SetupError(f"{path} is not a file: give the name of the file to write.")
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".roost-backup-", dir=target.parent) as private:
            descriptor, draft = tempfile.mkstemp(dir=private)  # Its mode is 0600.
            with os.fdopen(descriptor, "wb") as file:
                done = subprocess.run(
                    [pg_dump, "--format=custom", "--no-password", f"--dbname={address}"],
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


def _split_password(url: str) -> tuple[str, str]:
    """The URL without its secrets, since any user can read a command line; and the password."""
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    options = dict(parse_qsl(parts.query))
    in_options = options.pop("password", "")
    options.pop("sslpassword", None)
    query = f"?{urlencode(options, quote_via=quote)}" if options else ""
    return f"postgresql://{user}{at}{hosts}{parts.path}{query}", unquote(password) or in_options
