"""Finding the Postgres programs on this machine."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from app.db.embedded.account import ACCOUNT, is_root, run_unprivileged
from app.db.embedded.advice import OLDEST_MAJOR, conda_prefix, cure
from app.errors import SetupError

USUAL_PLACES = (
    "usr/lib/postgresql*/bin",  # SUSE
    "usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "usr/pgsql-*/bin",  # RHEL
    "usr/libexec/postgresql*",  # Alpine
    "usr/local/pgsql/bin",  # Built from source
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def postgres_program(name: str) -> Path:
    """The path of one of Postgres's programs, such as `pg_dump`."""
    program = programs_folder() / name
    if not program.is_file():
        raise SetupError(f"{program} is missing: install Postgres's client programs.")
    return program


def client_program(name: str, server_major: int | None = None) -> Path:
    """A client such as `pg_dump`: of the server's own version if possible, or else the newest.

    Unlike `postgres_program`, it needs no server to be installed beside it.
    """
    programs = [folder / name for folder in _folders() if os.access(folder / name, os.X_OK)]
    versions = {path: version for path in programs if (version := _client_version(path))}
    newest = max(versions.values(), default=0)
    if newest < (server_major or OLDEST_MAJOR):
        raise SetupError(
            f"{name} {server_major or OLDEST_MAJOR} or newer is not installed: "
            "install Postgres's client programs, such as Debian's postgresql-client."
        )
    wanted = server_major if server_major in versions.values() else newest
    return next(path for path, version in versions.items() if version == wanted)


def programs_folder(major: int | None = None) -> Path:
    """The folder of the given major version, or else of the newest. PATH wins a tie."""
    versions = {folder: _major_version(folder) for folder in dict.fromkeys(_installations())}
    working = {folder: version for folder, version in versions.items() if version}
    wanted = major or max([OLDEST_MAJOR, *working.values()])
    for folder, version in working.items():
        if version == wanted:
            return folder

    if major:
        cause = f"Roost's data needs Postgres {major}, which is not installed"
    elif working:
        cause = f"Postgres {max(working.values())} is too old, as Roost needs {wanted} or newer"
    elif versions:
        user = ACCOUNT if is_root() else "this user"
        cause = f"The Postgres in {next(iter(versions))} cannot be run by {user}"
    else:
        cause = "Postgres is not installed"
    raise SetupError(f"{cause}: {cure(major, packaged_is_too_old=bool(working) and not major)}.")


def _folders() -> list[Path]:
    usual = [folder for place in USUAL_PLACES for folder in Path("/").glob(place)]
    return list(dict.fromkeys([*map(Path, os.get_exec_path()), conda_prefix() / "bin", *usual]))


def _installations() -> Iterator[Path]:
    for folder in _folders():
        if os.access(folder / "postgres", os.X_OK):
            # PATH often has links to only a few of the programs.
            home = (folder / "postgres").resolve().parent
            if (home / "initdb").exists() and (home / "pg_ctl").exists():
                yield home


def _major_version(folder: Path) -> int | None:
    try:
        answer = run_unprivileged([folder / "postgres", "--version"], capture_output=True)
    except OSError:
        return None
    return _major_in(answer.stdout)


def _client_version(program: Path) -> int | None:
    try:
        return _major_in(subprocess.run([program, "--version"], capture_output=True).stdout)
    except OSError:
        return None


def _major_in(output: bytes) -> int | None:
    version = re.search(rb"\(PostgreSQL\) (\d+)", output)
    return int(version[1]) if version else None
