"""How to install Postgres on this system."""

import os
import shutil
from pathlib import Path

from app.db.embedded.account import is_root

OLDEST_MAJOR = 14

# By package manager: the command for its usual version, and for one major version.
_COMMANDS = {
    "apt-get": (
        "{sudo}apt-get update && {sudo}apt-get install postgresql",
        "{sudo}apt-get update && {sudo}apt-get install postgresql-{major}",
    ),
    "dnf": ("{sudo}dnf install postgresql-server", "{sudo}dnf install postgresql{major}-server"),
    "zypper": (
        "{sudo}zypper install postgresql-server",
        "{sudo}zypper install postgresql{major}-server",
    ),
    "apk": ("{sudo}apk add postgresql", "{sudo}apk add postgresql{major}"),
    "pacman": ("{sudo}pacman -S postgresql", None),
    "brew": ("brew install postgresql@17", "brew install postgresql@{major}"),
}


def conda_prefix() -> Path:
    """Where conda-forge's build goes. Root's stays out of its home, which Postgres cannot enter."""
    base = Path("/opt") if is_root() else Path.home() / ".local/opt"
    return base / "roost/postgres"


def cure(major: int | None = None, *, packaged_is_too_old: bool = False) -> str:
    """What to do about a missing Postgres, or a missing major version of it."""
    if os.environ.get("INSIDE_ROOST_IMAGE"):
        return "this image has no database of its own, so set ROOST_DATABASE_URL"
    command = None if packaged_is_too_old else _packaged(major)
    return f"run `{command or _from_conda_forge(major)}`, or set ROOST_DATABASE_URL"


def _packaged(major: int | None) -> str | None:
    for manager, (usual, versioned) in _COMMANDS.items():
        if shutil.which(manager) and (command := versioned if major else usual):
            return command.format(sudo="" if is_root() else "sudo ", major=major)
    return None


def _from_conda_forge(major: int | None) -> str:
    package = f"postgresql={major}" if major else "postgresql"
    return f"micromamba create -p {conda_prefix()} -c conda-forge {package}"
