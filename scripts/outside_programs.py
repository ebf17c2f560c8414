"""Provide one of the programs that Roost and its tests call, by name, or `all` of them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from installers import apt_install, conda_install, succeeds

from app.db.embedded.advice import conda_prefix
from app.db.embedded.programs import programs_folder
from app.errors import SetupError


@dataclass(frozen=True)
class Program:
    complaint: Callable[[], str | None]  # Nothing when it works; else the cause and the cure.
    debian: tuple[str, ...]
    conda: tuple[str, Path] | None = None  # The package, and where it goes.

    def provide(self) -> None:
        if self.complaint():
            apt_install(*self.debian)
        if self.conda and self.complaint():
            conda_install(*self.conda)
        if complaint := self.complaint():
            sys.exit(complaint)


def postgres_complaint() -> str | None:
    try:
        programs_folder()
    except SetupError as error:
        return str(error)
    return None


def from_debian(*packages: str, check: str) -> Program:
    complaint = f"`{check}` fails: install {' and '.join(packages)}, as Debian calls them."
    return Program(lambda: None if succeeds(*check.split()) else complaint, packages)


PROGRAMS = {
    "postgres": Program(postgres_complaint, ("postgresql",), ("postgresql", conda_prefix())),
    "php": from_debian("php-cli", "php-curl", check="php --ri curl"),
    "curl": from_debian("curl", check="curl --version"),
}

if __name__ == "__main__":
    try:
        for name in PROGRAMS if sys.argv[1] == "all" else sys.argv[1:]:
            PROGRAMS[name].provide()
    except KeyboardInterrupt:
        sys.exit(130)
