"""Whom Postgres runs as. It refuses root, so root hands it to an account of its own."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.errors import SetupError

# Not `nobody` or `postgres`: whatever else runs under a shared name could read the data.
ACCOUNT = "roost-postgres"

_ADD_ACCOUNT = (
    f"useradd --system --user-group --no-create-home -d /nonexistent -s /bin/false {ACCOUNT}",
    f"adduser -S -H -s /bin/false {ACCOUNT}",  # BusyBox
)


def is_root() -> bool:
    return os.geteuid() == 0


def run_unprivileged(
    command: Sequence[str | Path], *, data: str = "", **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Run a Postgres program on the `data` folder, with neither PG* variables nor our secrets."""
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    env |= {"PGDATA": data, "LC_ALL": "C", "TZ": "UTC"}
    if is_root():
        account = _account()
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    # Its own session keeps the terminal's Ctrl-C away from it while Roost drains.
    return subprocess.run(command, env=env, cwd="/", start_new_session=True, umask=0o077, **options)


def hand_over(folder: Path) -> None:
    """Make a folder private to Postgres, whether it is new or was restored from a copy."""
    folder.chmod(0o700)
    if not is_root() or folder.stat().st_uid == (account := _account()).pw_uid:
        return
    # The folder itself comes last, so that an interrupted run is repeated.
    for path in (*folder.rglob("*"), folder):
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


def _account() -> pwd.struct_passwd:
    with suppress(KeyError):
        return pwd.getpwnam(ACCOUNT)
    for name, *arguments in map(str.split, _ADD_ACCOUNT):
        if program := shutil.which(name, path="/usr/sbin:/sbin:/usr/bin"):
            # The exit code is no guide: another Roost may have added it first.
            subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
        with suppress(KeyError):
            return pwd.getpwnam(ACCOUNT)
    raise SetupError(
        f"Postgres refuses to run as root, and the account {ACCOUNT} could not be added for it: "
        "add that account, run Roost as an ordinary user, or set ROOST_DATABASE_URL."
    )
