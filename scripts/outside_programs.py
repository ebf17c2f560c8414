"""Provide one of the programs that Roost and its tests call, by name, or `all` of them."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from environment import ROOT
from installers import apt_install, conda_install, succeeds

from app.db.embedded.advice import conda_prefix
from app.db.embedded.programs import programs_folder
from app.errors import SetupError


@dataclass(frozen=True)
class Program:
    complaint: Callable[[], str | None]  # Nothing when it works; else the cause and the cure.
    debian: tuple[str, ...]
    conda: tuple[str, Path] | None = None  # The package, and where it goes.
    service: str | None = None  # One that the package starts, and that nothing here uses.


def provide(programs: list[Program]) -> None:
    missing = [program for program in programs if program.complaint()]
    if missing:
        apt_install(*(package for program in missing for package in program.debian))
    for service in filter(None, (program.service for program in missing)):
        switch_off(service)
    for program in missing:
        if program.conda and program.complaint():
            conda_install(*program.conda)
    if complaints := list(filter(None, (program.complaint() for program in missing))):
        sys.exit("\n".join(complaints))


def switch_off(service: str) -> None:
    """Debian starts a server as it installs it, listening on every address."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    succeeds(*sudo, "systemctl", "disable", "--now", service)  # No systemd, nothing started.


def postgres_complaint() -> str | None:
    try:
        programs_folder()
    except SetupError as error:
        return str(error)
    return None


def from_debian(*packages: str, check: str, service: str | None = None) -> Program:
    complaint = f"`{check}` fails: install {' and '.join(packages)}, as Debian calls them."
    return Program(
        lambda: None if succeeds(*shlex.split(check)) else complaint, packages, service=service
    )


def server(name: str, version: str) -> Program:
    """A host's own is left alone, even in /usr/sbin, which only root has on its path."""

    def complaint() -> str | None:
        if succeeds(name, version) or succeeds(f"/usr/sbin/{name}", version):
            return None
        return f"`{name} {version}` fails: install {name}, as Debian calls it."

    return Program(complaint, (name,), service=name)


# What the Paymenter extension runs on in its tests.
LARAVEL = from_debian(
    *(
        f"php-illuminate-{part}"
        for part in ("cache", "encryption", "events", "queue", "translation")
    ),
    *("php-guzzlehttp-guzzle", "php-mbstring", "php-sqlite3"),
    check=shlex.join(["php", str(ROOT / "tests/system/paymenter/standins/libraries.php")]),
)

PROGRAMS = {
    "postgres": Program(postgres_complaint, ("postgresql",), ("postgresql", conda_prefix())),
    "php": from_debian("php-cli", "php-curl", check="php --ri curl"),
    "phpcs": from_debian("php-codesniffer", "php-xml", check="phpcs --version"),
    "phpmd": from_debian("phpmd", check="phpmd --version"),
    "laravel": LARAVEL,
    "curl": from_debian("curl", check="curl --version"),
    "openssl": from_debian("openssl", check="openssl version"),
    "php-cgi": from_debian("php-cgi", check="php-cgi --version"),
    "nginx": server("nginx", "-v"),
    "caddy": server("caddy", "version"),
    "apache": from_debian("apache2-bin", check="/usr/sbin/apache2 -v"),
    "pgbouncer": server("pgbouncer", "--version"),
    "chromium": from_debian("chromium", check="chromium --version"),
    "promtool": from_debian("prometheus", check="promtool --version", service="prometheus"),
}

if __name__ == "__main__":
    try:
        provide([PROGRAMS[name] for name in (PROGRAMS if sys.argv[1] == "all" else sys.argv[1:])])
    except KeyboardInterrupt:
        sys.exit(130)
