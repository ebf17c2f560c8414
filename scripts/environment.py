"""Keeping .venv in step with the pins."""

import fcntl
import hashlib
import os
import sys
import tomllib
import venv
from pathlib import Path

from installers import announce, apt_install, run, succeeds

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / "bin"
PYTHON = BIN / "python"
RUN_PINS = "requirements.txt"
DEV_PINS = "requirements-dev.txt"  # Includes the others.

# Absent while anything is being installed, so an interrupted set-up is never trusted.
RECEIPT = VENV / "receipt"


def prepare_environment(pins: str) -> None:
    checkout = os.open(ROOT, os.O_RDONLY)
    try:
        fcntl.flock(checkout, fcntl.LOCK_EX)  # A second terminal waits its turn.
        receipt = RECEIPT.read_text() if RECEIPT.exists() else None
        if receipt in (_receipt_for(pins), _receipt_for(DEV_PINS)):
            return
        RECEIPT.unlink(missing_ok=True)
        announce(f"Setting up {VENV} from {pins}")
        if receipt != _receipt_for(RUN_PINS):
            venv.create(VENV, clear=True, symlinks=True)
            _add_pip()
        _pip_install("--requirement", ROOT / pins)
        _pip_install("--editable", ROOT)
        RECEIPT.write_text(_receipt_for(pins))
    finally:
        os.close(checkout)


def _receipt_for(pins: str) -> str:
    """Changes when the pins or the packaging do, the checkout moves, or its Python is replaced."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    inputs = (
        (ROOT / pins).read_bytes(),
        pyproject["project"],
        pyproject["tool"]["hatch"],
        ROOT,
        PYTHON.resolve(),
        PYTHON.exists(),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _add_pip() -> None:
    """Debian's Python comes without ensurepip, and often without pip."""
    package = f"python3.{sys.version_info.minor}-venv"
    if not (
        succeeds(PYTHON, "-m", "ensurepip")
        or succeeds(sys.executable, "-m", "pip", "--python", PYTHON, "install", "pip")
        or (apt_install(package) and succeeds(PYTHON, "-m", "ensurepip"))
    ):
        sys.exit(
            "This Python has neither ensurepip nor pip: run "
            f"`sudo apt-get update && sudo apt-get install {package}`, then try again."
        )


def _pip_install(*arguments: str | Path) -> None:
    """The pins are complete, so there is nothing for pip to resolve."""
    options = ("--quiet", "--disable-pip-version-check", "--no-deps")
    if not run(PYTHON, "-m", "pip", "install", *options, *arguments):
        sys.exit("pip could not install Roost's packages: mend what it reports, then try again.")
