"""Running installers. They talk on standard error: standard output belongs to Roost."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def announce(step: str) -> None:
    print(f"==> {step}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> bool:
    # Whatever root installs must be readable by the account that Postgres runs as.
    return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, umask=0o022) == 0


def succeeds(*command: str | Path) -> bool:
    """Ask a question of a program that may not exist."""
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return False
    return answer.returncode == 0


def apt_install(*packages: str) -> bool:
    """Install Debian packages, where that takes no password."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if not succeeds(*sudo, "apt-get", "--version"):
        return False
    announce(f"Installing {' '.join(packages)} with apt")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt += ["-o", "DPkg::Lock::Timeout=120"]  # A new machine is often busy updating itself.
    run(*apt, "update")  # One dead source fails this, yet the others may do.
    return run(*apt, "install", "--no-install-recommends", "--no-upgrade", *packages)


def conda_install(package: str, prefix: Path) -> bool:
    """Install a conda-forge package in a folder of its own, where there is micromamba."""
    micromamba = shutil.which(os.environ.get("MAMBA_EXE", "micromamba"))
    if not micromamba:
        return False
    announce(f"Installing {package} from conda-forge in {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted attempt left.
    channel = ["--override-channels", "--channel", "conda-forge"]
    return run(micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, package)
