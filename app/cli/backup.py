"""`roost backup` and `roost restore`."""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated

import typer

from app.cli.database import has_database, located_database, place_of_database, run_on
from app.cli.keys import print_keys
from app.db.backup import dumpable_version, write_backup
from app.db.engine import Database
from app.db.restore import restore_backup, unpacked
from app.errors import SetupError, TryLater
from app.keys.keyring import TRUST_SECONDS, Keyring
from app.settings import Settings
from app.sync.panel_identity import refuse_another_panels_database


def backup(file: Annotated[Path, typer.Argument(help="The file to write.")]) -> None:
    """Write the whole database to a file that only you can read. Roost may go on running."""
    if str(file) == "-":
        raise SetupError("A backup is written to a file, not to standard output: give it a name.")
    settings = Settings.load()
    # It is not migrated first, so that a backup made before an upgrade suits the older release.
    with located_database(settings) as url:
        write_backup(url, run_on(url, dumpable_version), file)
    print(f"Backed up {place_of_database(settings)} to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or - for standard input.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before replacing.")] = False,
) -> None:
    """Replace the database with a backup. Keys that have been revoked stay revoked."""
    settings = Settings.load()
    with (
        _open(file) as archive,
        unpacked(archive, str(file)) as script,
        located_database(settings, create=True) as url,
    ):
        if has_database(settings):
            run_on(url, lambda database: _refuse_another_panel(database, settings))
            if not yes:
                _confirm(f"Replace everything in {place_of_database(settings)} with {file}?")
        asyncio.run(restore_backup(url, script))
        keys = run_on(url, lambda database: Keyring(database, settings).records())
    time.sleep(TRUST_SECONDS)  # Now no replica takes a key that the backup lacks.

    print(f"Restored {file} to {place_of_database(settings)}.")
    if working := [key for key in keys if key.revoked_at is None]:
        print("These keys work. Revoke any that should not, with `roost keys revoke`.")
        print_keys(working)
    else:
        print("No stored key works. Make one with `roost keys create`.")


def _open(file: Path) -> IO[bytes]:
    try:
        return sys.stdin.buffer if str(file) == "-" else file.open("rb")
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None


async def _refuse_another_panel(database: Database, settings: Settings) -> None:
    """Refuse another panel's database. One too damaged to say whose it is may be replaced."""
    with suppress(TryLater):
        await refuse_another_panels_database(database, settings)


def _confirm(question: str) -> None:
    with suppress(typer.Abort):
        if typer.confirm(question, err=True):
            return
    raise SetupError("Nothing was changed. To restore without being asked, add --yes.")
